"""Features from `data.items` and `data.users`, and items that no row has."""

import numpy as np
import pytest

from tests.clicks import as_csv, click_rows, click_spec

ITEMS = [{"item": f"i{x}", "tags": f"t{x % 3}|t{x % 5}", "cost": x} for x in range(11)]
"""The rows also have i11."""
USERS = [{"user": f"u{x}", "tier": x % 2, "age": 20 + x} for x in range(30)]
FEATURES = {
    "data": {"user": "user", "item": "item", "numeric": ["age", "cost"], "validation": None},
    "embedding": {
        "columns": ["user", "item", "tier"],
        "tables": {"tags": {}},
        "features": {"tags": {"table": "tags", "separator": "|"}},
    },
    "training": {"epochs": 1, "hide_item_ids": 0},
}


def joined(row):
    item = next((x for x in ITEMS if x["item"] == row["item"]), {"tags": None, "cost": None})
    return row | item | USERS[int(row["user"][1:])]


def test_side_files_train_as_a_join_by_hand_does_and_fill_in_requests(api, train, tmp_path):
    sides = {"items": api.upload(as_csv(ITEMS[::-1])), "users": api.upload(as_csv(USERS))}
    job = train(api.post(click_spec(api, FEATURES, {"data": sides})))
    data = {
        "train": api.upload(as_csv(list(map(joined, click_rows())))),
        "item_features": ["cost", "tags"],
    }
    by_hand = train(api.post(click_spec(api, FEATURES, {"data": data})))
    assert api.outcome(job) == api.outcome(by_hand)
    lacking = sum(row["item"] == "i11" for row in click_rows())
    assert f"data.items lacks the 'item' of {lacking} of the rows" in str(api.list(job, "events"))

    bare = [{"user": "u3", "item": x} for x in ("i4", "i11", "unheard of")]
    expected = api.predict(by_hand, list(map(joined, bare)))
    assert api.predict(job, bare) == expected
    assert api.predict(by_hand, [row | USERS[3] for row in bare]) == expected
    changed = [bare[0] | {"cost": 99}, joined(bare[0]) | {"cost": 99}]
    assert api.predict(job, changed[:1]) == api.predict(by_hand, changed[1:]) != expected[:1]
    assert api.download(job, tmp_path / "all", histories=True).predict(bare) == pytest.approx(
        expected
    )
    with pytest.raises(ValueError, match="'age'"):
        api.download(job, tmp_path / "private").predict(bare)


def test_new_items_rank_in_the_top_third_by_their_features(api, train):
    """A user takes items of one genre in eight. Every fifth item is in no training row."""
    rng = np.random.default_rng(0)
    items = [{"item": f"i{x}", "genre": f"g{x % 8}"} for x in range(160)]
    pairs = [(user, user % 8 + 8 * x) for user in range(120) for x in rng.permutation(20)[:12]]
    old, new = (
        [{"user": f"u{user}", "item": f"i{x}"} for user, x in pairs if (x % 5 == 0) == is_new]
        for is_new in (False, True)
    )
    data = dict(
        zip(
            ("train", "validation", "items"),
            (api.upload(as_csv(x)) for x in (old, new, items)),
            strict=True,
        )
    )
    spec = {
        "data": data | {"task": "retrieval", "user": "user", "item": "item"},
        "embedding": {"columns": ["user", "item", "genre"], "embedding_dim": 8},
        "model": {"type": "two_tower", "hidden_units": [16]},
        "training": {
            "epochs": 5,
            "batch_size": 64,
            "negatives": {"uniform": 64, "mask_repeats": True},
        },
    }
    job = train(api.post(spec))
    lists = api.recommend(job, [{"user": row["user"]} for row in new], k=160, exclude_seen=False)
    ranks = [
        [x["id"] for x in listed].index(row["item"]) for listed, row in zip(lists, new, strict=True)
    ]
    assert np.median(ranks) < 160 / 3
    assert (
        job["best_metrics"]["new_items/recall_at_10"] == job["best_metrics"]["recall_at_10"] > 0.5
    )


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([*ITEMS, ITEMS[3]], "2 rows for the 'item' 'i3'"),
        ([*ITEMS, ITEMS[3] | {"item": ""}], "is blank"),
        ([{"sku": "i1", "tags": "a", "cost": 1}], "no column 'item'"),
        ([ITEMS[0] | {"cost": "dear"}], "line 2, column 'cost'"),
    ],
)
def test_a_faulty_side_file_is_refused(api, rows, words):
    sides = {"items": api.upload(as_csv(rows)), "users": api.upload(as_csv(USERS))}
    assert (
        words in api.faults("/v1/jobs", click_spec(api, FEATURES, {"data": sides}))["/data/items"]
    )
