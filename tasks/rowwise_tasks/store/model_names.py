"""Model names: the job that each points at, and the jobs that it pointed at before."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from rowwise_tasks.errors import Conflict, NotFound
from rowwise_tasks.store import checkpoints, jobs
from rowwise_tasks.store.clock import read_clock
from rowwise_tasks.store.schema import Job, ModelName, ModelVersion


def get(session: Session, name: str, *, lock: bool = False) -> ModelName:
    """Return a model's name, or raise `NotFound`. `lock` holds its row until the commit."""
    model = session.get(ModelName, name, with_for_update=lock or None)
    if model is None:
        raise NotFound(f"There is no model {name!r}.")
    return model


def require_servable(session: Session, job: Job) -> None:
    """Raise `Conflict` unless the job has ended and has a checkpoint."""
    if job.status in ("queued", "running"):
        raise Conflict(f"The job is {job.status}, so its model may change. Wait until it ends.")
    checkpoints.best(session, job)


def point(
    session: Session,
    name: str,
    job_id: str,
    by: str | None = None,
    expected_version: int | None = None,
) -> ModelName:
    """Point a new or existing name at a job. If it already points there, nothing changes."""
    model = session.get(ModelName, name, with_for_update=True)
    if model is None or model.job_id != job_id:
        _require_version(name, model.version if model else 0, expected_version)
    require_servable(session, jobs.get(session, job_id, lock=True))
    if model is None:
        session.add(model := ModelName(name=name, job_id=job_id, version=0, updated_at=0))
    elif model.job_id == job_id:
        return model
    return _switch(session, model, job_id, model.version or None, by)


def fallback(session: Session, model: ModelName) -> ModelVersion | None:
    """Return the version that a rollback would bring back, if there is one.

    That is the latest earlier one that was not itself rolled back, and whose job still exists.
    """
    version = session.get_one(ModelVersion, (model.name, model.version))
    while version.falls_back_to:
        version = session.get_one(ModelVersion, (model.name, version.falls_back_to))
        job = session.get(Job, version.job_id)
        if job and job.id != model.job_id:
            return version
    return None


def falling_back_to(session: Session, job_id: str) -> list[str]:
    """Return the names that a rollback would point at a job."""
    former = select(ModelVersion.name).filter_by(job_id=job_id)
    models = session.scalars(select(ModelName).where(ModelName.name.in_(former))).all()
    return [x.name for x in models if (back := fallback(session, x)) and back.job_id == job_id]


def rollback_target(
    session: Session, model: ModelName, expected_version: int | None, expected_job_id: str | None
) -> ModelVersion:
    """Return the version to bring back, or raise `Conflict` if the caller expects another."""
    _require_version(model.name, model.version, expected_version)
    if (earlier := fallback(session, model)) is None:
        raise Conflict(f"The model {model.name!r} has no earlier job that still exists.")
    if expected_job_id not in (None, earlier.job_id):
        raise Conflict(
            f"The model {model.name!r} would go back to {earlier.job_id}, not {expected_job_id}, "
            "so this request changed nothing."
        )
    return earlier


def roll_back(session: Session, model: ModelName, earlier: ModelVersion, by: str | None) -> None:
    """Point a locked name at the job of an earlier version, as a new version."""
    jobs.get(session, earlier.job_id, lock=True)
    _switch(session, model, earlier.job_id, earlier.falls_back_to, by)


def _require_version(name: str, version: int, expected: int | None) -> None:
    if expected not in (None, version):
        raise Conflict(
            f"The model {name!r} is at version {version}, not {expected}, so this request changed "
            "nothing. An earlier try or a colleague may have moved it."
        )


def _switch(
    session: Session, model: ModelName, job_id: str, back_to: int | None, by: str | None
) -> ModelName:
    model.job_id, model.version, model.updated_at = job_id, model.version + 1, read_clock(session)
    session.flush()
    session.add(
        ModelVersion(
            name=model.name,
            version=model.version,
            job_id=job_id,
            falls_back_to=back_to,
            created_by=by,
        )
    )
    return model
