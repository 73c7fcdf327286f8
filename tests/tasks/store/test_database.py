import pytest
from sqlalchemy.exc import DBAPIError

from rowwise_tasks.store import database, jobs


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
