"""The approximate index, against exact products."""

from importlib.util import find_spec

import numpy as np
import pytest

from rowwise.inference.index import ApproximateIndex
from tests.plugin.inference.test_ranking import ROWS, model_of


def test_an_approximate_list_is_exact_for_few_items_or_names_the_missing_extra():
    model = model_of("two_tower", "binary")
    if not find_spec("faiss"):
        with pytest.raises(ValueError, match=r"needs FAISS.*\[index\]"):
            model.build_index()
        return
    exact, found = (model.recommend(ROWS, 99, exclude=["07"], approximate=x) for x in (False, True))
    assert found == [[x | {"score": pytest.approx(x["score"], abs=1e-5)} for x in y] for y in exact]
    assert model.build_index() == 1


if find_spec("faiss"):

    def test_the_reported_recall_is_that_of_other_queries_and_no_seen_item_is_listed():
        rng = np.random.default_rng(0)
        centres = rng.normal(size=(50, 16))
        items, queries = (
            (centres[rng.integers(50, size=n)] + rng.normal(0, 0.4, (n, 16))).astype("f")
            for n in (20_000, 600)
        )
        best = np.argsort(-queries @ items.T)[:, :40]
        index = ApproximateIndex(items, queries[:400], best[:400, :30])
        found = [
            index.search(x, 10, own[:30])[0]
            for x, own in zip(queries[400:], best[400:], strict=True)
        ]
        assert not any(np.isin(x, own[:30]).any() for x, own in zip(found, best[400:], strict=True))
        recall = np.mean([np.isin(own[30:], x) for x, own in zip(found, best[400:], strict=True)])
        assert recall >= 0.95 and index.recall == pytest.approx(recall, abs=0.03)
        assert len(index.search(queries[0], 15_000, best[0, :0])[0]) == 15_000
