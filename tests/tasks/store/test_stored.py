"""What earlier releases stored still opens. The files in `tests/stored` are never rewritten."""

import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import select

from rowwise_tasks.data.columns import Columns
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store import digests, packs
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.deltas import VariableReader
from rowwise_tasks.store.manifest import Manifest
from rowwise_tasks.store.schema import Checkpoint
from tests.conftest import BACKEND

STORED = Path(__file__).parents[2] / "stored"
DUMPS = sorted(STORED.glob("*/rowwise.sql"))
WITH_NEW_JOBS = [x for x in DUMPS if x.parent.name != "schema-0008"]  # It has those of format-6.


@pytest.fixture(params=DUMPS, ids=lambda dump: dump.parent.name)
def database_url(request, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.sqlite")) as connection:
        connection.executescript(request.param.read_text())
    return f"sqlite:///{tmp_path / 'old.sqlite'}"


@pytest.mark.parametrize("database_url", WITH_NEW_JOBS, ids=lambda x: x.parent.name, indirect=True)
def test_each_stored_job_is_restored_mid_epoch_and_ends_as_it_did(api, train):
    stored = api.call("GET", "/v1/jobs", 200)["items"]
    assert len(stored) == 2
    for job in stored:
        early = next(c for c in api.list(job, "checkpoints") if c["iterations"] == 14)
        restored = train(api.restore(job, checkpoint_id=early["id"]))
        assert restored["iterations"] == job["iterations"] == 15
        assert restored["stale_count"] == job["stale_count"]
        versions = {x["digest_version"] for x in api.list(restored, "checkpoints")}
        assert versions == {early["digest_version"]}
        row = dict.fromkeys(Columns.of(JobSpec(**job["spec"])).names)
        column = job["spec"]["data"].get("item", "user")
        assert len(api.recommend(job, [row], k=1, column=column)[0]) == 1
        if (job["runtime"] or "tensorflow") != BACKEND:
            assert f" to {BACKEND}" in str(api.list(restored, "events"))
        # Another processor may round differently.
        then = {name: restored["metrics"][name] for name in job["metrics"]}
        assert then == pytest.approx(job["metrics"], rel=1e-5)


def test_each_stored_digest_is_that_of_its_arrays(service):
    with service.database.read() as session:
        stored = list(map(Manifest.load, session.scalars(select(Checkpoint.manifest))))
    assert stored
    for manifest in stored:
        digest = digests.VERSIONS[manifest.digest_version]()
        for name in sorted(manifest.variables.arrays):
            list(digest.of(name, *packs.whole(VariableReader(service.database, manifest)(name))))
        assert digest.finish() == manifest.digest


@pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump.parent.name)
def test_migrating_keeps_every_stored_value(dump, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.sqlite")) as connection:
        connection.executescript(dump.read_text())
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'alembic_version'"
        queries = {}
        for (table,) in connection.execute(tables).fetchall():
            columns = [f'"{x[1]}"' for x in connection.execute(f"PRAGMA table_info({table})")]
            queries[table] = f"SELECT {', '.join(columns)} FROM {table}"
        before = {table: Counter(connection.execute(query)) for table, query in queries.items()}
    assert before["jobs"] and before["checkpoints"] and before["chunks"]
    (database := Database(f"sqlite:///{tmp_path / 'old.sqlite'}")).upgrade()
    with database.engine.connect() as connection:
        for table, query in queries.items():
            assert Counter(map(tuple, connection.exec_driver_sql(query))) == before[table], table
    database.engine.dispose()


def test_a_stored_job_with_a_parent_has_a_kind_that_says_so(api):
    jobs = api.call("GET", "/v1/jobs", 200)["items"]
    assert [job["kind"] == "new" for job in jobs] == [not job["parent_id"] for job in jobs]


@pytest.mark.parametrize("database_url", [STORED / "format-5/rowwise.sql"], indirect=True)
def test_a_stored_name_serves_its_sweeps_best_job_and_rolls_back(api):
    newest, older = api.call("GET", "/v1/jobs", 200)["items"]
    (model,) = api.call("GET", "/v1/models", 200)["items"]
    (sweep,) = api.call("GET", "/v1/sweeps", 200)["items"]
    assert sweep["best_job_id"] == model["job_id"] == newest["id"]
    assert api.client.roll_back(model["name"])["job_id"] == older["id"] == newest["parent_id"]


@pytest.mark.parametrize("database_url", [STORED / "schema-0008/rowwise.sql"], indirect=True)
def test_a_stored_key_still_opens_the_service_and_a_stored_message_still_waits(api):
    key = {"Authorization": f"Bearer rowwise_key_{'0' * 64}"}
    assert api.call("GET", "/v1/me", 200, headers=key) == {"name": "ada", "role": "train"}
    (job,), (message,) = api.client.jobs(created_by="ada"), api.client.deliveries("pending")
    assert message["payload"]["data"]["id"] == job["id"]
