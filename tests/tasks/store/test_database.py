import pytest
from sqlalchemy.exc import DBAPIError

from rowwise_tasks.errors import Refusal
from rowwise_tasks.store import database, jobs
from tests.servers import free_port


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_writer_that_stalls_loses_its_lock_and_its_changes(api, database_url, monkeypatch):
    monkeypatch.setattr(database, "_SHORTEST_STALL", 0)
    job, stalling = api.submit(), database.Database(database_url, lease_seconds=1)
    with pytest.raises(DBAPIError), stalling.write() as session:
        jobs.get(session, job["id"], lock=True).name = "late"
        session.flush()
        cancelled = api.cancel(job)  # It waits for that lock.
    assert (cancelled["status"], api.get(job)["name"]) == ("cancelled", job["name"])
    stalling.engine.dispose()


@pytest.mark.parametrize(
    "url",
    [
        "postgres://me:SECRET@127.0.0.1:{}/db",
        "postgresql://me@127.0.0.1:{}/db?password=SECRET",
        "postgresql://me:a@SECRET@127.0.0.1:{}/db",
        "postgresql+absent://me:SECRET@127.0.0.1:{}/db",
    ],
)
def test_no_message_shows_the_password(url):
    with pytest.raises(Refusal) as refusal:
        database.Database(url.format(free_port())).upgrade()
    assert "SECRET" not in str(refusal.value)
