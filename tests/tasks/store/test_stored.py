"""What earlier releases stored still opens. The files in `tests/stored` are never rewritten."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from rowwise_tasks.data.columns import Columns
from rowwise_tasks.spec.job import JobSpec
from tests.conftest import BACKEND

DUMPS = sorted((Path(__file__).parents[2] / "stored").glob("*/rowwise.sql"))


@pytest.fixture(params=DUMPS, ids=lambda dump: dump.parent.name)
def database_url(request, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.sqlite")) as connection:
        connection.executescript(request.param.read_text())
    return f"sqlite:///{tmp_path / 'old.sqlite'}"


def test_each_stored_job_is_restored_mid_epoch_and_ends_as_it_did(api, train):
    stored = api.call("GET", "/v1/jobs", 200)["items"]
    assert len(stored) == 2
    for job in stored:
        early = next(c for c in api.list(job, "checkpoints") if c["iterations"] == 14)
        restored = train(api.restore(job, checkpoint_id=early["id"]))
        assert restored["iterations"] == job["iterations"] == 15
        assert restored["stale_count"] == job["stale_count"]
        row = dict.fromkeys(Columns.of(JobSpec(**job["spec"])).names)
        column = job["spec"]["data"].get("item", "user")
        assert len(api.recommend(job, [row], k=1, column=column)[0]) == 1
        if (job["runtime"] or "tensorflow") != BACKEND:
            assert f" to {BACKEND}" in str(api.list(restored, "events"))
        # Another processor may round differently.
        assert restored["metrics"] == pytest.approx(job["metrics"], rel=1e-5)


def test_stored_names_and_sweeps_are_whole(api):
    jobs = api.call("GET", "/v1/jobs", 200)["items"]
    assert all(job["kind"] != "new" for job in jobs if job["parent_id"])
    for model in api.call("GET", "/v1/models", 200)["items"]:
        (sweep,) = api.call("GET", "/v1/sweeps", 200)["items"]
        assert sweep["best_job_id"] == model["job_id"] == jobs[0]["id"]
        assert api.client.roll_back(model["name"])["job_id"] == jobs[0]["parent_id"]
