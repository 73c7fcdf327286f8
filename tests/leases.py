"""A worker's claim on a job, with no worker."""

from rowwise_tasks.store import jobs


def claim(service, job, seconds=3600, threads=1):
    with service.database.write() as session:
        return jobs.claim(session, job["id"], seconds, threads)
