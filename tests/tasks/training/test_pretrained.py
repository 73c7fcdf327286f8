"""Tables that start from `initial_vectors`, or are frozen."""

import json

import numpy as np
import pytest

from tests.clicks import click_spec

VECTORS = {f"i{x}": [x / 8, 1, -x / 4, 0.5] for x in range(2, 14)}
"""The rows have i0 to i11."""


def with_table(api, source, **settings):
    table = {"initial_vectors": source, **settings}
    embedding = {
        "columns": ["user"],
        "tables": {"items": table},
        "features": {"item": {"table": "items"}},
    }
    return click_spec(api, {"embedding": embedding, "training": {"epochs": 1}})


def vectors_of(model):
    known, table = model.encoder.vocabularies["items"], model.weights["tables/items/embeddings"]
    return {known[index].decode(): table[index + 1].tolist() for index in range(len(known))}


def test_a_frozen_table_keeps_its_vectors_until_a_warm_start_thaws_it(api, train, tmp_path):
    lines = "".join(json.dumps({"id": id_, "vector": x}) + "\n" for id_, x in VECTORS.items())
    source = api.upload(lines.encode(), "vectors.jsonl")
    frozen = train(api.post(with_table(api, source, frozen=True)))
    model = api.download(frozen, tmp_path / "frozen")
    assert vectors_of(model) == VECTORS
    assert api.http.delete(f"/v1/datasets/{source}").status_code == 409

    thaw = {"tables": {"items": {"frozen": None, "initial_vectors": None}}}
    data = {"train": frozen["spec"]["data"]["train"]}
    thawed = train(api.post({"warm_start": {"job": frozen["id"]}, "data": data, "embedding": thaw}))
    after = vectors_of(api.download(thawed, tmp_path / "thawed"))
    assert after["i13"] == VECTORS["i13"] and after["i3"] != VECTORS["i3"]
    np.testing.assert_allclose(after["i3"], VECTORS["i3"], atol=0.5)

    model.export_vectors("items", tmp_path / "items.parquet")
    spec = with_table(api, api.upload((tmp_path / "items.parquet").read_bytes(), "items.parquet"))
    spec["optimizer"] = {"still": {"variables": ["*"], "type": "sparse_sgd", "learning_rate": 0}}
    started = train(api.post(spec))
    found = vectors_of(api.download(started, tmp_path / "started"))
    assert len(found) == 12 and all(found[f"i{x}"] == VECTORS[f"i{x}"] for x in range(2, 12))
    assert "2 of the 12 ids of the table 'items' are not in" in str(api.list(started, "events"))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('id,vector\ni1,"[1, 2, 3]"\n', "line 2, column 'vector': The cell has 3 numbers"),
        ("id,vector\ni1,1 2 3 4\ni2,1 2 x 4\n", "line 3"),
        ("id,vector\ni1,1 2 nan 4\n", "no blanks"),
        ("item,vector\ni1,1 2 3 4\n", "no column 'id'"),
    ],
)
def test_a_file_that_does_not_fit_its_table_is_refused(api, content, words):
    faults = api.faults("/v1/jobs", with_table(api, api.upload(content.encode())))
    assert words in faults["/embedding/tables/items/initial_vectors"]


@pytest.mark.parametrize(
    ("rows", "words"),
    [("i1,1 2 3 4\ni1,1 2 3 5", "more than one vector for 'i1'"), ("1,1 2 3 4", "none of its ids")],
)
def test_repeated_or_foreign_ids_fail_the_job(api, train, rows, words):
    job = train(api.post(with_table(api, api.upload(f"id,vector\n{rows}\n".encode()))))
    assert job["status"] == "failed" and words in job["error"]
