"""A job's list of checkpoints: committing one, dropping old ones, and rewinding to one."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.orm import Session

from rowwise_tasks.errors import Conflict, NotFound
from rowwise_tasks.store import blobs
from rowwise_tasks.store.manifest import Manifest, RunState
from rowwise_tasks.store.schema import Checkpoint, CheckpointBlob, Job, Metric, new_id


def commit(session: Session, job: Job, manifest: Manifest, keep: int) -> None:
    """Make a written checkpoint the job's newest, and keep only the last `keep` and the best."""
    state = manifest.state
    if state.best_iterations not in (None, state.iterations):
        earlier = Manifest.load(best(session, job).manifest).model_copy(update={"best": None})
        manifest = manifest.model_copy(update={"best": earlier})
    _drop(session, job, Checkpoint.iterations == state.iterations)
    _add(session, job, manifest)
    blobs.mark_written(session, manifest.blob_ids())
    if state.iterations >= job.iterations:  # Training went on while it was written.
        show_progress(job, state)
    _show_best(job, state)
    job.retries = 0
    kept = [checkpoint.iterations for checkpoint in newest_first(session, job)[:keep]]
    if state.best_iterations is not None:
        kept.append(state.best_iterations)
    _drop(session, job, Checkpoint.iterations.not_in(kept))


def rewind(session: Session, job: Job, manifest: Manifest | None) -> None:
    """Reset a job to a checkpoint, which may be another job's, or with None to step 0.

    Later checkpoints and metrics are deleted.
    """
    state = manifest.state if manifest else RunState(steps_per_epoch=0)
    last = state.iterations if manifest else -1
    have = {checkpoint.iterations for checkpoint in newest_first(session, job)}
    for needed in (manifest and manifest.best, manifest):
        if needed and needed.state.iterations not in have:
            _add(session, job, needed)
    _drop(session, job, Checkpoint.iterations > last)
    session.execute(delete(Metric).where(Metric.job_id == job.id, Metric.iterations > last))
    show_progress(job, state)
    _show_best(job, state)


def show_progress(job: Job, state: RunState) -> None:
    """Copy a run's step counts and latest metrics to its job's row."""
    job.iterations, job.stale_count = state.iterations, state.stale_count
    job.optimizer_iterations = {
        name: state.optimizer_iterations.get(name, 0) for name in job.optimizer_iterations
    }
    job.metrics = dict(state.metrics)


def newest_first(session: Session, job: Job) -> Sequence[Checkpoint]:
    """Return a job's checkpoints, newest first."""
    of_job = select(Checkpoint).where(Checkpoint.job_id == job.id)
    return session.scalars(of_job.order_by(Checkpoint.iterations.desc())).all()


def find(session: Session, job: Job, checkpoint_id: str | None) -> Checkpoint:
    """Return the job's checkpoint with this id or, given None, its newest."""
    for checkpoint in newest_first(session, job):
        if checkpoint_id in (None, checkpoint.id):
            return checkpoint
    if job.kind == "evaluation":
        raise Conflict(f"The job is an evaluation, with no model of its own. Use {job.parent_id}.")
    if checkpoint_id is None:
        raise Conflict(f"The job is {job.status} and has no checkpoint.")
    raise NotFound(
        f"The job has no checkpoint {checkpoint_id!r}. It keeps only the newest "
        "training.keep_checkpoints, and the best."
    )


def best(session: Session, job: Job) -> Checkpoint:
    """Return the checkpoint with the best evaluation or, before there is any, the newest."""
    at_best = Checkpoint.job_id == job.id, Checkpoint.iterations == job.best_iterations
    return session.scalar(select(Checkpoint).where(*at_best)) or find(session, job, None)


def _add(session: Session, job: Job, manifest: Manifest) -> None:
    state = manifest.state
    checkpoint = Checkpoint(
        id=new_id("ckpt"),
        job_id=job.id,
        iterations=state.iterations,
        digest=manifest.digest,
        stored_bytes=manifest.stored_bytes,
        format_version=manifest.format_version,
        metrics=state.metrics if state.metrics_iterations == state.iterations else {},
        manifest=manifest.model_dump(mode="json"),
    )
    session.add(checkpoint)
    session.flush()
    for blob_id in manifest.blob_ids():
        session.add(CheckpointBlob(checkpoint_id=checkpoint.id, blob_id=blob_id))


def _drop(session: Session, job: Job, condition: ColumnElement[bool]) -> None:
    session.execute(delete(Checkpoint).where(Checkpoint.job_id == job.id, condition))


def _show_best(job: Job, state: RunState) -> None:
    job.best_metrics, job.best_iterations = dict(state.best_metrics), state.best_iterations
