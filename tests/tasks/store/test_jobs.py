from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from sqlalchemy import func, select

from rowwise_tasks.store import blobs, jobs
from rowwise_tasks.store.schema import Chunk
from rowwise_tasks.worker import recovery
from tests import leases
from tests.servers import on_both_databases

pytestmark = on_both_databases


claim = partial(leases.claim, seconds=60, threads=2)


def test_of_many_workers_one_gets_the_job(api, service):
    job = api.submit()
    with ThreadPoolExecutor(8) as pool:
        leases = list(pool.map(lambda _: claim(service, job), range(8)))
    assert [lease for lease in leases if lease] == [(job["id"], 1)]


def test_an_expired_attempt_writes_nothing_more_and_its_chunks_go(api, service):
    job = api.submit()
    stale = claim(service, job, seconds=-1, threads=2)
    writer = blobs.BlobWriter(service.database, stale)
    writer.write(bytes(blobs.CHUNK_SIZE + 1))

    def chunks_after_tidying():
        recovery.tidy(service)
        with service.database.read() as session:
            return session.scalar(select(func.count()).where(Chunk.blob_id == writer.id))

    assert chunks_after_tidying() == 1
    recovery.recover(service)
    assert claim(service, job, threads=8).attempt == 2
    with pytest.raises(jobs.LeaseLost):
        writer.finish()
    with pytest.raises(jobs.LeaseLost), service.database.write() as session:
        jobs.renew(session, stale, 60)
    assert chunks_after_tidying() == 0
    assert api.get(job)["threads"] == 2


def test_a_late_heartbeat_still_renews_until_the_job_is_requeued(api, service):
    job = api.submit()
    lease = claim(service, job, seconds=-1)
    with service.database.write() as session:
        jobs.renew(session, lease, 60)
    recovery.recover(service)
    assert api.get(job)["status"] == "running"


def test_a_job_that_keeps_dying_fails_with_the_cause(api, service):
    job = api.submit()
    while claim(service, job, seconds=-1):
        recovery.recover(service)
    job = api.get(job)
    assert (job["status"], job["attempt"]) == ("failed", 4)
    assert "stopped renewing its lease" in job["error"]


def test_a_cancelled_job_is_never_claimed_again(api, service):
    waiting, running = api.submit(), api.submit()
    claim(service, running, seconds=-1)
    assert [api.cancel(job)["status"] for job in (waiting, running)] == ["cancelled", "running"]
    recovery.recover(service)
    assert api.get(running)["status"] == "cancelled"
    assert [claim(service, job) for job in (waiting, running)] == [None, None]


def test_a_message_that_may_be_lost_is_sent_again(api, service):
    job = api.submit()
    with service.database.write() as session:
        assert jobs.take_unannounced(session, again_after=60, limit=4) == []
        assert [j.id for j in jobs.take_unannounced(session, again_after=-1, limit=4)] == [
            job["id"]
        ]


def test_a_blob_comes_back_whole_and_goes_once_nothing_needs_it(service, monkeypatch):
    monkeypatch.setattr(blobs, "CHUNK_SIZE", 100_000)
    data = bytes(range(251)) * 40_000
    writer = blobs.BlobWriter(service.database)
    for start in range(0, len(data), 999_999):
        writer.write(data[start : start + 999_999])
    writer.finish()
    assert blobs.BlobReader(service.database, writer.id).read(len(data) + 5) == data
    with service.database.write() as session:
        blobs.mark_written(session, {writer.id})
    recovery.free_storage(service)
    with service.database.read() as session:
        assert session.scalar(select(func.count()).select_from(Chunk)) == 0
    assert all(file.stat().st_size < 10**6 for file in service.config.folder.glob("*.sqlite"))
