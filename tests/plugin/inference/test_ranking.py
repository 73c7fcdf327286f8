"""Lists from random weights, against scoring each pair in turn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rowwise.encoding.bags import Bags
from rowwise.encoding.encoder import Encoder
from rowwise.encoding.numbering import Numbering, hashed
from rowwise.encoding.roles import Roles
from rowwise.encoding.transforms import Transform
from rowwise.encoding.vocabulary import Vocabulary
from rowwise.families.registry import family_named
from rowwise.families.tasks import TASKS, Scale
from rowwise.inference import recommending, scorer
from rowwise.inference.catalog import Catalog, Items
from rowwise.inference.ranking import top
from rowwise.inference.trained import TrainedModel
from rowwise.inference.users import Histories

ITEMS = [f"{number:02}" for number in range(12)]
ROWS = [{"user": "a", "site": "x", "age": 1.5}, {"user": "new", "site": None, "age": None}]


def vocabulary(ids):
    text = np.frombuffer("".join(ids).encode(), np.uint8)
    return Vocabulary(text, np.cumsum([0, *map(len, ids)]))


def described(item):
    return {"item": item, "kind": "pq"[int(item) % 2], "price": int(item) / 4}


def model_of(family, task, items=None):
    """The user `a` has had items 00 and 05."""
    known = {"item": items or vocabulary(ITEMS), "kind": vocabulary("pq")}
    known |= {"site": vocabulary("x"), "user": vocabulary("ab")}
    numeric, roles = (
        {"price": Transform(), "age": Transform()},
        Roles("user", "item", ["kind", "price"]),
    )
    label = Scale(0, 1) if task == "retrieval" else Scale(0.3, 2)
    encoder = Encoder({name: name for name in known}, known, numeric, label, roles=roles)
    architecture = encoder.architecture(
        family_named(family)(), TASKS[task], dict.fromkeys(known, 4)
    )
    rng, numbers = np.random.default_rng(0), np.arange(-1, 12)[:, None]
    weights = {path: rng.normal(0, 0.3, x).astype("f") for path, x in architecture.shapes().items()}
    features = Bags.of((1 + numbers % 2).astype(np.int32)), (numbers / 4).astype("f")
    histories = Histories("user", known["user"], np.array([0, 0, 2, 2]), np.array([1, 6]))
    catalog = Catalog({"item": Items(np.ones(13), *features)}, {"item": histories})
    return TrainedModel(architecture, encoder, weights, catalog)


@given(st.lists(st.sampled_from([-np.inf, 0.0, 1.0, 2.5]), max_size=300), st.integers(1, 40))
def test_the_top_k_are_those_of_a_stable_sort(scores, k):
    order = sorted(range(len(scores)), key=lambda place: -scores[place])
    assert top(np.array(scores), k).tolist() == [p for p in order if scores[p] > -np.inf][:k]


@pytest.mark.parametrize(
    ("family", "task"),
    [
        *((name, "binary") for name in ("factorization", "mlp", "deepfm", "dcn", "dlrm")),
        ("two_tower", "regression"),
        ("two_tower", "retrieval"),
        ("factorization", "retrieval"),
    ],
)
def test_a_list_has_the_highest_predictions(family, task, monkeypatch):
    monkeypatch.setattr(scorer, "_FLOATS_AT_ONCE", 5 * 16)  # So that the items take three turns.
    model = model_of(family, task)
    assert model.recommender("item").ranker.is_dot_product == (
        family in ("factorization", "two_tower")
    )
    for row, found, seen in zip(ROWS, model.recommend(ROWS, 99), ({"00", "05"}, ()), strict=True):
        scores = dict(zip(ITEMS, model.predict([row | described(x) for x in ITEMS]), strict=True))
        expected = sorted(set(ITEMS).difference(seen), key=scores.get, reverse=True)
        assert [each["id"] for each in found] == expected
        assert [each["score"] for each in found] == pytest.approx(
            [scores[x] for x in expected], abs=1e-5
        )

    (users,) = model.recommend([described("03") | {"site": "x", "age": 1}], exclude_seen=False)
    pairs = [described("03") | {"site": "x", "age": 1, "user": each["id"]} for each in users]
    assert [each["score"] for each in users] == pytest.approx(model.predict(pairs), abs=1e-5)
    assert {each["id"] for each in users} == {"a", "b"}


@pytest.mark.parametrize("family", ["factorization", "mlp"])
def test_candidates_narrow_the_choice_to_known_and_unseen_ids(family):
    model, wanted = model_of(family, "binary"), ["11", "05", "03", "11", "gone", None]
    everything = model.recommend(ROWS, 99, exclude_seen=False)[0]
    for exclude_seen, left in ((True, {"03", "11"}), (False, {"03", "05", "11"})):
        found = model.recommend(ROWS, 99, candidates=wanted, exclude_seen=exclude_seen)[0]
        assert [x["id"] for x in found] == [x["id"] for x in everything if x["id"] in left]
    assert model.recommend(ROWS, candidates=[]) == [[], []]
    assert model.recommend([]) == []


@pytest.mark.parametrize("family", ["factorization", "mlp"])
def test_each_row_may_have_its_own_candidates_and_excluded_ids_are_never_listed(family):
    model, own = model_of(family, "binary"), [["01", "02", "05"], ["02", "03", "gone"]]
    together = model.recommend(ROWS, candidates=own, exclude=["02", "gone"])
    assert [[x["id"] for x in found] for found in together] == [["01"], ["03"]]
    everything, fewer = (model.recommend(ROWS, 99, exclude=x)[1] for x in ([], ITEMS[:5]))
    assert fewer == [x for x in everything if x["id"] not in ITEMS[:5]]


@pytest.mark.parametrize("family", ["factorization", "two_tower"])
@pytest.mark.parametrize("task", ["binary", "retrieval"])
def test_the_vectors_products_give_the_order_of_the_lists(family, task):
    model = model_of(family, task)
    ids, vectors = model.item_vectors()
    orders = np.argsort(-model.user_vectors(ROWS) @ vectors.T)
    lists = model.recommend(ROWS, 99, exclude_seen=False)
    assert [[ids[x] for x in order] for order in orders] == [[x["id"] for x in y] for y in lists]
    assert (
        model.user_vectors([]).shape
        == model.item_vectors(candidates=[]).vectors.shape
        == vectors[:0].shape
    )
    some = model.item_vectors(candidates=["07", "gone"])
    assert some.ids == ["07"] and some.vectors[0] == pytest.approx(vectors[7], abs=1e-6)


@pytest.mark.parametrize("family", ["two_tower", "mlp"])
def test_similar_items_are_those_with_the_highest_cosines(family):
    model = model_of(family, "binary")
    table = model.weights["tables/item/embeddings"][1:]
    vectors = table if family == "mlp" else model.item_vectors().vectors[:, :-1]
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    found, none = model.similar(["03", "gone"], k=4)
    nearest = np.argsort(-unit @ unit[3])[1:5]
    assert [x["id"] for x in found] == [ITEMS[x] for x in nearest] and none == []
    assert [x["score"] for x in found] == pytest.approx(unit[nearest] @ unit[3], abs=1e-5)


def test_hashed_items_need_candidates_and_keep_their_texts():
    model = model_of("factorization", "binary", Numbering("hash", np.ones(12, np.uint8)))
    with pytest.raises(ValueError, match=r"candidates: .* hashed"):
        model.recommend(ROWS)
    wanted = [f"sku {number}" for number in range(40)]
    unseen = {text for text in wanted if hashed(text, 12) not in (0, 5)}
    assert {x["id"] for x in model.recommend(ROWS, 99, candidates=wanted)[0]} == unseen


def test_a_bad_option_is_named(monkeypatch):
    model = model_of("mlp", "binary")
    for options, message in (
        ({"k": 0}, "k: k must be"),
        ({"column": "items"}, "Did you mean 'item'"),
        ({"candidates": "03"}, "Give a list"),
        ({"candidates": [{}]}, "candidates/0"),
        ({"candidates": [["03"]]}, "for each of the 2 rows"),
        ({"candidates": [["03"], [{}]]}, "candidates/1/0"),
        ({"exclude": "03"}, "exclude: .* Give a list"),
        ({"approximate": True}, "approximate: .* no dot product"),
    ):
        with pytest.raises(ValueError, match=message):
            model.recommend(ROWS, **options)
    monkeypatch.setattr(recommending, "MOST_IN_BATCHES", 11)
    with pytest.raises(ValueError, match="at most 11 candidates, not 12"):
        model.recommend(ROWS)
