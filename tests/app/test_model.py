"""A job on a log with every kind of column, and each way to use its model."""

import csv
import io
import itertools
import json
import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest

from rowwise.families import registry
from rowwise.families.metrics import Thresholds
from rowwise_app.cli import csv_output, scoring
from tests.conftest import BACKEND
from tests.logs import as_csv, as_json_lines, as_parquet, as_text, log_rows, log_spec

EXAMPLES = Path(__file__).parents[2] / "examples"
ROWS = log_rows()
ODD = [
    dict.fromkeys(ROWS[0]),
    ROWS[0] | {"user": "new", "site": "new", "slot": 9, "tags": ["new"], "strengths": None},
    ROWS[0]
    | {"user": " 3.0 ", "price": 1e300, "views": -1e300, "tags": ["t1", "t2", "-999"]}
    | {"strengths": [0, "NA", 1]},
]


def as_saved_model(model, rows, path):
    import tensorflow as tf

    names, loaded = model.export_saved_model(path), tf.saved_model.load(str(path))
    inputs = {
        name: tf.constant(np.array([row[column] for row in rows], float))
        if column in ("price", "views")
        else tf.constant([as_text(row[column]) for row in rows])
        for column, name in names.items()
    }
    return loaded.signatures["serving_default"](**inputs)["predictions"]


def test_a_model_gives_the_same_numbers_however_it_is_used(api, train, tmp_path):
    spec = log_spec(api.upload(as_csv(ROWS)))
    spec["data"]["test"] = api.upload(as_parquet(ROWS[480:]), "test.parquet")
    spec["training"]["epochs"] = 30  # It overfits, so that the best checkpoint is not the last.
    job = train(api.call("POST", "/v1/jobs", 202, json=spec))
    assert job["best_iterations"] < job["iterations"] and job["best_metrics"]["auc"] > 0.75
    assert job["test_metrics"] == job["best_metrics"]
    assert job["test_baseline_metrics"] == job["baseline_metrics"]

    rows = ROWS[480:] + ODD
    served = np.array(api.predict(job, rows))
    clicks, weights = np.array([(r["action"] == "click", r["weight"]) for r in ROWS], float).T

    def figures(chances):
        losses = -np.log(np.where(clicks[480:], chances, 1 - chances))
        area = Thresholds.of(
            chances.repeat(weights[480:].astype(int)),
            clicks[480:].repeat(weights[480:].astype(int)),
            np.ones(180),
        ).auc()
        return pytest.approx({"auc": area, "log_loss": np.average(losses, weights=weights[480:])})

    def reported(key):
        return {name: job[key][name] for name in ("auc", "log_loss")}

    assert reported("test_metrics") == figures(served[:120])
    assert reported("baseline_metrics") == figures(
        np.full(120, np.average(clicks[:480], weights=weights[:480]))
    )

    model = api.download(job, tmp_path / "model")
    np.testing.assert_allclose(model.predict(rows), served, atol=1e-6)
    np.testing.assert_allclose(model.predict(pd.DataFrame(rows)), served, atol=1e-6)

    if BACKEND == "tensorflow":
        np.testing.assert_allclose(
            as_saved_model(model, rows, tmp_path / "saved"), served, atol=1e-5
        )
    else:
        with pytest.raises(ImportError, match="needs TensorFlow"):
            model.export_saved_model(tmp_path / "saved")

    model.export_vectors("tags", tmp_path / "tags.parquet")
    vectors = pyarrow.parquet.read_table(tmp_path / "tags.parquet").to_pydict()
    assert vectors["id"] == [f"t{index}" for index in range(9)]
    assert vectors["vector"] == model.weights["tables/tags/embeddings"][1:].tolist()

    hostile = [row | {"action": "=1+1", "day": "-5"} for row in rows]
    for name, content in (("a.csv", as_csv(hostile)), ("a.jsonl", as_json_lines(hostile))):
        (tmp_path / name).write_bytes(content)
        scoring.score(api.client, job, tmp_path / name, {}, csv_output.Sheet(out := io.StringIO()))
        scored = list(csv.DictReader(io.StringIO(out.getvalue())))
        np.testing.assert_allclose([float(row["prediction"]) for row in scored], served, atol=1e-6)
        assert {(row["action"], row["day"]) for row in scored} == {("'=1+1", "-5")}


@pytest.mark.long
def test_a_job_with_bags_and_a_schedule_is_restored_exactly(api, train):
    spec = log_spec(api.upload(as_csv(ROWS))) | {"model": {"type": "dlrm", "hidden_units": []}}
    schedule = {"type": "cosine", "warmup_steps": 3}
    spec["optimizer"] = {"all": {"variables": ["*"], "type": "yogi", "schedule": schedule}}
    spec["training"]["epochs"] = 2
    unbroken, job = (api.call("POST", "/v1/jobs", 202, json=spec) for _ in "ab")
    steps = itertools.count()
    train(job, should_stop=lambda: next(steps) == 5)
    assert api.outcome(train(job)) == api.outcome(train(unbroken))


@pytest.mark.parametrize(
    ("cell", "written"),
    [
        *((x, x) for x in ("a=b", "-1.5e3", "+7", "-1,5", "a;-1", "")),
        *((x, f"'{x}") for x in ("=A1", " @x", "-1+A1", "+cmd|x", "\t1x")),
        ("a;=A1", "a;'=A1"),
    ],
)
def test_no_cell_of_a_scored_file_is_a_formula(cell, written):
    assert csv_output.as_text(cell) == written


@pytest.fixture
def own_family(tmp_path, monkeypatch):
    """The example's package, laid out as an installer would, beside one that is broken."""
    project = tomllib.loads((EXAMPLES / "bi-interaction/pyproject.toml").read_text())["project"]
    entries = project["entry-points"][registry.GROUP] | {"broken": "absent_module:Family"}
    (info := tmp_path / "site/bi_interaction-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: bi-interaction\nVersion: 1.0\n")
    lines = [f"[{registry.GROUP}]", *(f"{name} = {target}" for name, target in entries.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))
    shutil.copy(EXAMPLES / "bi-interaction/bi_interaction.py", info.parent)
    monkeypatch.syspath_prepend(info.parent)
    registry._installed.cache_clear()
    yield
    registry._installed.cache_clear()
    sys.modules.pop("bi_interaction", None)


def test_an_installed_family_is_validated_trained_and_loaded(api, train, own_family, tmp_path):
    def faults(**model):
        return api.faults("/v1/jobs", api.spec({"model": model}))

    assert "a whole number" in faults(type="nfm", units="many")["/model/units"]
    assert "at least one unit" in faults(type="nfm", units=0)["/model"]
    assert "absent_module" in faults(type="broken")["/model/type"]
    job = train(api.submit({"model": {"type": "nfm", "units": 8}}))
    assert job["best_metrics"]["rmse"] < 0.5 * job["baseline_metrics"]["rmse"]
    rows = [{"user": user, "item": "i0", "age": 40} for user in ("000", "002")]
    assert api.download(job, tmp_path / "model").predict(rows) == pytest.approx([3, 5], abs=0.5)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.json")), ids=lambda path: path.name)
def test_an_example_is_valid_for_a_file_of_its_shape(api, path):
    spec = json.loads(path.read_text())
    data, embedding = spec["data"], spec["embedding"]
    given = data.get("format", {}).get("columns")
    label = data.get("label", "unread")
    names = given or [label, *embedding.get("columns", embedding.get("features"))]
    if "items" in data:
        data["items"] = api.upload(
            f"{','.join(names[1:])}\n{','.join('1' * len(names[1:]))}".encode()
        )
        names = [data["user"], data["item"], data["time_column"]]
    labels = [data[key][0] for key in ("positive_label", "negative_label") if key in data] or "01"
    delimiter = data.get("format", {}).get("delimiter", ",")
    rows = [[labels[row % 2] if x == label else "1" for x in names] for row in range(40)]
    for split in data.keys() & {"train", "validation", "test"}:
        lines = map(delimiter.join, rows if given else [names, *rows])
        data[split] = api.upload("\n".join(lines).encode())
    assert api.call("POST", "/v1/jobs/validate", 200, json=spec)["warnings"] == []
