"""Creates jobs: from a spec, or as a restore, warm start or evaluation of a checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import ValidationError
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from rowwise.settings.faults import Fault
from rowwise_tasks.errors import Busy, Conflict, Invalid, NotFound
from rowwise_tasks.jobs import trained
from rowwise_tasks.jobs.idempotency import once
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.spec.data import SIDE_FILES, is_dataset_id
from rowwise_tasks.spec.job import JobSpec, WarmStart
from rowwise_tasks.spec.size import check_size
from rowwise_tasks.store import checkpoints, datasets, jobs, model_names, workers
from rowwise_tasks.store.manifest import Manifest, RunState
from rowwise_tasks.store.schema import Checkpoint, Job
from rowwise_tasks.validation import device_memory
from rowwise_tasks.validation.evaluation import validate_evaluation
from rowwise_tasks.validation.plan import Plan, validate
from rowwise_tasks.validation.restore import length_faults, validate_restore
from rowwise_tasks.validation.warm_start import validate_warm_start


def plan_of(service: Service, document: Any, memory_limit: int | None = None) -> Plan:
    """Validate a spec against its data, any warm start's parent, and the live workers.

    Args:
        service: The service whose data and workers the job would use.
        document: The spec, as raw JSON.
        memory_limit: The bytes that the job may need. By default the service's setting.

    Raises:
        Invalid: If the spec has faults.
    """
    check_size(document)
    limit = memory_limit or service.config.memory_limit
    try:
        requested = WarmStart.model_validate(document.get("warm_start"))
    except ValidationError:  # There is none, or its faults are listed with the others.
        return _checked_against_workers(service, validate(service.sources, document, limit))
    with service.database.read() as session:
        parent, checkpoint = _parent_of(session, requested)
        parent_id, stored, saved = (
            parent.id,
            jobs.present_spec(parent),
            Manifest.load(checkpoint.manifest),
        )
    _, notations = trained.labels_and_notations(service.database, saved)
    plan = validate_warm_start(service.sources, stored, document, saved, notations, limit)
    plan = _checked_against_workers(service, plan)
    return replace(plan, parent=WarmStart(job=parent_id, checkpoint_id=requested.checkpoint_id))


def submit(
    service: Service,
    document: Any,
    idempotency_key: str | None = None,
    created_by: str | None = None,
) -> Job:
    """Validate a spec, and store its job as queued. The caller announces it to the workers."""

    def make(**columns: Any) -> Job:
        plan = plan_of(service, document)
        with service.database.write() as session:
            return enqueue(service, session, plan, created_by=created_by, **columns)

    return once(service.database, Job, idempotency_key, document, make)


def enqueue(service: Service, session: Session, plan: Plan, **columns: Any) -> Job:
    """Store a validated plan as a queued job, with any further `columns` of its row."""
    spec, columns["threads"] = plan.spec, plan.spec.training.threads
    if plan.parent is None:
        return _create(service, session, spec, plan.warnings, **columns)
    parent, checkpoint = _parent_of(session, plan.parent, lock=True)
    job = _create(service, session, spec, plan.warnings, kind="warm_start", **columns)
    _link_to_parent(session, job, parent, checkpoint)
    return job


def evaluate(
    service: Service,
    find: trained.Finder,
    request: dict[str, Any],
    idempotency_key: str | None = None,
    created_by: str | None = None,
) -> Job:
    """Queue a job that scores a model's best checkpoint on other data.

    `request` has the `data` to score, any `accelerator`, and the job id or name that `find` looks
    up, so that an idempotency key covers that too.
    """

    def make(**columns: Any) -> Job:
        check_size(request)
        stored = trained.best(service.database, find)
        known = trained.labels_and_notations(service.database, Manifest.load(stored["manifest"]))
        spec, warnings = validate_evaluation(service.sources, stored["spec"], request, *known)
        with service.database.write() as session:
            parent = jobs.get(session, stored["job_id"], lock=True)
            spec = spec.model_copy(update={"tags": parent.tags or None})
            columns |= {"kind": "evaluation", "created_by": created_by}
            job = _create(service, session, spec, warnings, **columns)
            _link_to_parent(session, job, parent, checkpoints.best(session, parent))
            return job

    return once(service.database, Job, idempotency_key, request, make)


def restore(
    service: Service,
    job_id: str,
    checkpoint_id: str | None,
    overrides: dict[str, Any],
    idempotency_key: str | None = None,
    created_by: str | None = None,
) -> Job:
    """Queue a job that continues from a job's checkpoint, by default its latest.

    `overrides` is a JSON merge patch on that job's spec.
    """
    request = job_id, checkpoint_id, overrides
    make = partial(_restore, service, *request, created_by=created_by)
    return once(service.database, Job, idempotency_key, request, make)


def plan_of_restore(
    service: Service, job_id: str, checkpoint_id: str | None, overrides: dict[str, Any]
) -> tuple[Plan, RunState]:
    """Validate a restore, and return its plan with how far its checkpoint had come."""
    with _in_overrides():
        check_size(overrides)
        with service.database.read() as session:
            parent = jobs.get(session, job_id)
            state = Manifest.load(checkpoints.find(session, parent, checkpoint_id).manifest).state
        stored, limit = jobs.present_spec(parent), service.config.memory_limit
        plan = validate_restore(service.sources, stored, overrides, state, limit)
        return _checked_against_workers(service, plan), state


def _restore(
    service: Service,
    job_id: str,
    checkpoint_id: str | None,
    overrides: dict[str, Any],
    **columns: Any,
) -> Job:
    plan, _ = plan_of_restore(service, job_id, checkpoint_id, overrides)
    with _in_overrides(), service.database.write() as session:
        # With the parent locked, retention cannot take the checkpoint from under us. A running
        # job may have a newer latest one by now.
        parent = jobs.get(session, job_id, lock=True)
        checkpoint = checkpoints.find(session, parent, checkpoint_id)
        manifest = Manifest.load(checkpoint.manifest)
        if faults := list(length_faults(plan.spec, manifest.state)):
            raise Invalid(faults)
        columns |= {"kind": "restore", "threads": parent.threads}
        job = _create(service, session, plan.spec, plan.warnings, **columns)
        job.parent_id, job.parent_checkpoint_id = parent.id, checkpoint.id
        checkpoints.rewind(session, job, manifest)
        state, training = manifest.state, plan.spec.training
        job.total_iterations = training.total_steps(state.steps_per_epoch, state.stale_count)
        jobs.add_event(session, job, "restored", f"From {checkpoint.id} of {parent.id}.")
        return job


@contextmanager
def _in_overrides() -> Iterator[None]:
    """Point the faults that the block raises into the request's `overrides`."""
    try:
        yield
    except Invalid as error:
        raise Invalid([fault.under("overrides") for fault in error.faults]) from None


def _checked_against_workers(service: Service, plan: Plan) -> Plan:
    """Refuse a job that fits the devices of no live worker. With none running, it may wait."""
    spec = plan.spec
    if spec.accelerator == "cpu":
        return plan
    with service.database.read() as session:
        devices = [x.devices for x in workers.alive(session) if x.accelerator == spec.accelerator]
    needed, warnings = device_memory.check_against(devices, spec, plan.architecture, plan.layout)
    return replace(plan, device_memory_bytes=needed, warnings=[*plan.warnings, *warnings])


def _parent_of(
    session: Session, requested: WarmStart, lock: bool = False
) -> tuple[Job, Checkpoint]:
    """Return the job and the checkpoint that a warm start begins from."""
    field = "job" if requested.job else "model"
    if bool(requested.job) == bool(requested.model) or (
        requested.model and requested.checkpoint_id
    ):
        detail = (
            'warm_start takes {"job": id}, with or without a checkpoint_id, or {"model": name}.'
        )
        raise Invalid([Fault(("warm_start",), detail)])
    try:
        job_id = requested.job or model_names.get(session, requested.model or "").job_id
        parent = jobs.get(session, job_id, lock=lock)
        if requested.checkpoint_id is None:
            return parent, checkpoints.best(session, parent)
        field = "checkpoint_id"
        return parent, checkpoints.find(session, parent, requested.checkpoint_id)
    except (NotFound, Conflict) as error:
        raise Invalid([Fault(("warm_start", field), str(error))]) from None


def _link_to_parent(session: Session, job: Job, parent: Job, checkpoint: Checkpoint) -> None:
    """Record the checkpoint that a warm start or an evaluation uses, and keep its blobs."""
    job.parent_id, job.parent_checkpoint_id = parent.id, checkpoint.id
    jobs.set_origin(session, job, Manifest.load(checkpoint.manifest))
    jobs.add_event(session, job, "origin", f"With the model of {checkpoint.id} of {parent.id}.")


def _create(
    service: Service, session: Session, spec: JobSpec, warnings: list[str], **columns: Any
) -> Job:
    """Insert a queued job. Its data sets are locked, so that none is deleted meanwhile."""
    limit, trains = service.config.queue_limit, columns.get("kind") != "evaluation"
    if session.execute(select(func.count()).where(Job.status == "queued")).scalar_one() >= limit:
        raise Busy(
            f"The queue is full, at {limit:,}. Wait, cancel a job, or raise ROWWISE_QUEUE_LIMIT."
        )
    sources = spec.all_sources if trains else spec.data.sources("test", *SIDE_FILES)
    for dataset_id in (dataset_ids := sorted(set(filter(is_dataset_id, sources)))):
        datasets.get(session, dataset_id, lock=True)
    job = jobs.create(
        session,
        dataset_ids,
        name=spec.name,
        tags=sorted(set(spec.tags or ())),
        spec=spec.document(),
        warnings=warnings,
        accelerator=spec.accelerator,
        optimizer_iterations=dict.fromkeys(spec.optimizers if trains else (), 0),
        **columns,
    )
    session.refresh(job)
    return job
