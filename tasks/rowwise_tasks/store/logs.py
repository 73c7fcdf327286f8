"""The log of what a job's trainers printed."""

from collections.abc import Iterable

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from rowwise_tasks.store.jobs import Lease, storable
from rowwise_tasks.store.schema import Job, LogLine

KEPT_LINES = 2000
LONGEST_LINE = 2000


def append(session: Session, lease: Lease, lines: Iterable[str]) -> None:
    """Add lines to a job's log, and drop all but the newest `KEPT_LINES`.

    An attempt's last lines arrive after it has ended, so lines are ignored only once a later
    attempt has begun.
    """
    ours = Job.id == lease.job_id, Job.attempt == lease.attempt
    if session.scalar(select(Job.id).where(*ours).with_for_update()) is None:
        return
    session.add_all(LogLine(**lease._asdict(), text=storable(line)) for line in lines)
    of_job = LogLine.job_id == lease.job_id
    newest = select(LogLine.id).where(of_job).order_by(LogLine.id.desc())
    if too_old := session.scalar(newest.offset(KEPT_LINES).limit(1)):
        session.execute(delete(LogLine).where(of_job, LogLine.id <= too_old))
