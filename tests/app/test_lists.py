"""Excluded ids, candidates for each row, similar items, reranking and vectors, through the API."""

import numpy as np
import pyarrow.parquet
import pytest

from tests.conftest import BACKEND
from tests.shop import RATED, SIDE_FEATURES, TWO_TOWER, purchases, shop_spec

ROWS = [{"user": "001", "age": 21}, {"user": "new", "age": 23}]


def ids(lists):
    return [[each["id"] for each in found] for found in lists]


def test_one_model_finds_items_and_another_orders_them(api, train, tmp_path):
    first = train(api.post(shop_spec(api, purchases(), SIDE_FEATURES, TWO_TOWER)))
    second = train(api.post(shop_spec(api, purchases(), RATED, {"model": {"type": "mlp"}})))
    api.client.point_model("ranker", second["id"])
    top = ids(api.recommend(first, ROWS, k=12))
    expected = api.recommend(second, ROWS, k=3, candidates=top, exclude_seen=False)
    answer = api.client.recommend(first["id"], ROWS, 3, rerank={"model": "ranker", "top": 12})
    assert answer["recommendations"] == expected and ids(expected) != [x[:3] for x in top]
    assert (answer["job_id"], answer["rerank_job_id"]) == (first["id"], second["id"])
    fewer = api.client.recommend(first["id"], ROWS[:1], 11, exclude=[top[0][0], "gone"])
    assert ids(fewer["recommendations"]) == [top[0][1:]]

    path = f"/v1/jobs/{first['id']}/recommend"
    for options, pointer, words in (
        ({"rerank": {"model": "rankr"}}, "/rerank/model", "no model 'rankr'"),
        ({"rerank": {"model": "ranker", "top": 2}}, "", "less than k"),
        ({"candidates": top[:1]}, "/candidates", "each of the 2 rows"),
        ({"candidates": top[0], "approximate": True}, "/approximate", "exactly"),
        ({"exclude": [[]]}, "/exclude/0", "An id must be"),
        ({"rows": ROWS * 600 + [{"user": "001"}]}, "/rows/1200/age", "Add this column"),
    ):
        assert words in api.faults(path, {"rows": ROWS} | options)[pointer]

    model = api.download(first, tmp_path / "model")
    answer = api.client.similar(first["id"], [top[0][0], "gone"], k=3)
    assert answer["similar"] == model.similar([top[0][0], "gone"], k=3)
    assert answer["unknown_ids"] == {"item": 1} and len(answer["similar"][0]) == 3
    with pytest.warns(UserWarning, match="use item_vectors and user_vectors"):
        model.export_vectors("item", tmp_path / "rows.parquet")
    assert len(pyarrow.parquet.read_table(tmp_path / "rows.parquet")) == len(
        model.item_vectors().ids
    )
    if BACKEND == "tensorflow":
        import tensorflow as tf

        answer = api.client.recommend(first["id"], ROWS, 12, approximate=True)
        assert ids(answer["recommendations"]) == top and answer["index_recall"] == 1
        model.export_saved_model(tmp_path / "saved")
        signatures = (saved := tf.saved_model.load(tmp_path / "saved")).signatures
        users = signatures["user_vectors"](
            user=tf.constant(["001", "new"]), age=np.float64([21, 23])
        )
        assert users["vectors"].numpy() == pytest.approx(model.user_vectors(ROWS), abs=1e-5)
        items = saved.signatures["item_vectors"]()
        assert [x.decode() for x in items["ids"].numpy()] == model.item_vectors().ids
        assert np.array_equal(items["vectors"], model.item_vectors().vectors)
