"""How a job comes to be: from a spec, or from another job's checkpoint."""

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
from rowwise_tasks.spec.data import is_dataset_id
from rowwise_tasks.spec.job import JobSpec, WarmStart
from rowwise_tasks.spec.size import require_modest
from rowwise_tasks.store import checkpoints, datasets, jobs, model_names, workers
from rowwise_tasks.store.manifest import Manifest
from rowwise_tasks.store.schema import Checkpoint, Job
from rowwise_tasks.validation import device_memory
from rowwise_tasks.validation.evaluation import validate_evaluation
from rowwise_tasks.validation.plan import Plan, validate
from rowwise_tasks.validation.restore import length_faults, validate_restore
from rowwise_tasks.validation.warm_start import validate_warm_start


def plan_of(service: Service, document: Any, memory_limit: int | None = None) -> Plan:
    require_modest(document)
    limit = memory_limit or service.config.memory_limit
    try:
        asked = WarmStart.model_validate(document.get("warm_start"))
    except ValidationError:  # There is none, or its faults are listed with the others.
        return _held_against_workers(service, validate(service.sources, document, limit))
    with service.database.read() as session:
        parent, checkpoint = _parent_of(session, asked)
        parent_id, stored, saved = parent.id, parent.spec, Manifest.load(checkpoint.manifest)
    _, notations = trained.reading_of(service.database, saved)
    plan = validate_warm_start(service.sources, stored, document, saved, notations, limit)
    plan = _held_against_workers(service, plan)
    return replace(plan, parent=WarmStart(job=parent_id, checkpoint_id=asked.checkpoint_id))


def submit(service: Service, document: Any, idempotency_key: str | None = None) -> Job:
    def make(**columns: Any) -> Job:
        plan = plan_of(service, document)
        with service.database.write() as session:
            return enqueue(service, session, plan, **columns)

    return once(service.database, Job, idempotency_key, document, make)


def enqueue(service: Service, session: Session, plan: Plan, **columns: Any) -> Job:
    spec, columns["threads"] = plan.spec, plan.spec.training.threads
    if plan.parent is None:
        return _create(service, session, spec, plan.warnings, **columns)
    parent, checkpoint = _parent_of(session, plan.parent, lock=True)
    job = _create(service, session, spec, plan.warnings, kind="warm_start", **columns)
    _descend(session, job, parent, checkpoint)
    return job


def evaluate(
    service: Service,
    find: trained.Finder,
    request: dict[str, Any],
    idempotency_key: str | None = None,
) -> Job:
    """`request` has the `data` to score, any `accelerator`, and whatever names the model."""

    def make(**columns: Any) -> Job:
        require_modest(request)
        stored = trained.best(service.database, find)
        known = trained.reading_of(service.database, Manifest.load(stored["manifest"]))
        spec, warnings = validate_evaluation(service.sources, stored["spec"], request, *known)
        with service.database.write() as session:
            parent = jobs.get(session, stored["job_id"], lock=True)
            job = _create(service, session, spec, warnings, kind="evaluation", **columns)
            _descend(session, job, parent, checkpoints.best(session, parent))
            return job

    return once(service.database, Job, idempotency_key, request, make)


def restore(
    service: Service,
    job_id: str,
    checkpoint_id: str | None,
    overrides: dict[str, Any],
    idempotency_key: str | None = None,
) -> Job:
    request = job_id, checkpoint_id, overrides
    make = partial(_restore, service, *request)
    return once(service.database, Job, idempotency_key, request, make)


def _restore(
    service: Service,
    job_id: str,
    checkpoint_id: str | None,
    overrides: dict[str, Any],
    **columns: Any,
) -> Job:
    database, limit = service.database, service.config.memory_limit

    def source(session: Session, lock: bool) -> tuple[Job, Checkpoint, Manifest]:
        parent = jobs.get(session, job_id, lock=lock)
        checkpoint = checkpoints.find(session, parent, checkpoint_id)
        return parent, checkpoint, Manifest.load(checkpoint.manifest)

    try:
        require_modest(overrides)
        with database.read() as session:
            parent, _, manifest = source(session, lock=False)
        plan = validate_restore(service.sources, parent.spec, overrides, manifest.state, limit)
        plan = _held_against_workers(service, plan)
        with database.write() as session:
            # With the parent locked, retention cannot take the checkpoint from under us. A
            # running job may have a newer latest one by now.
            parent, checkpoint, manifest = source(session, lock=True)
            if faults := list(length_faults(plan.spec, manifest.state)):
                raise Invalid(faults)
            columns |= {"kind": "restore", "threads": parent.threads}
            job = _create(service, session, plan.spec, plan.warnings, **columns)
            job.parent_id, job.parent_checkpoint_id = parent.id, checkpoint.id
            checkpoints.rewind(session, job, manifest)
            state, training = manifest.state, plan.spec.training
            job.total_iterations = training.total_steps(state.steps_per_epoch, state.stale_count)
            jobs.note(session, job, "restored", f"From {checkpoint.id} of {parent.id}.")
            return job
    except Invalid as error:
        raise Invalid([fault.under("overrides") for fault in error.faults]) from None


def _held_against_workers(service: Service, plan: Plan) -> Plan:
    """Refuse a job that fits the devices of no live worker. With none running, it may wait."""
    spec = plan.spec
    if spec.accelerator == "cpu":
        return plan
    with service.database.read() as session:
        devices = [x.devices for x in workers.alive(session) if x.accelerator == spec.accelerator]
    needed, warnings = device_memory.check_against(devices, spec, plan.architecture, plan.layout)
    return replace(plan, device_memory_bytes=needed, warnings=[*plan.warnings, *warnings])


def _parent_of(session: Session, asked: WarmStart, lock: bool = False) -> tuple[Job, Checkpoint]:
    field = "job" if asked.job else "model"
    if bool(asked.job) == bool(asked.model) or (asked.model and asked.checkpoint_id):
        detail = 'Give {"job": id}, with a checkpoint_id or not, or else {"model": name}.'
        raise Invalid([Fault(("warm_start",), detail)])
    try:
        job_id = asked.job or model_names.get(session, asked.model or "").job_id
        parent = jobs.get(session, job_id, lock=lock)
        if asked.checkpoint_id is None:
            return parent, checkpoints.best(session, parent)
        field = "checkpoint_id"
        return parent, checkpoints.find(session, parent, asked.checkpoint_id)
    except (NotFound, Conflict) as error:
        raise Invalid([Fault(("warm_start", field), str(error))]) from None


def _descend(session: Session, job: Job, parent: Job, checkpoint: Checkpoint) -> None:
    job.parent_id, job.parent_checkpoint_id = parent.id, checkpoint.id
    jobs.set_origin(session, job, Manifest.load(checkpoint.manifest))
    jobs.note(session, job, "origin", f"With the model of {checkpoint.id} of {parent.id}.")


def _create(
    service: Service, session: Session, spec: JobSpec, warnings: list[str], **columns: Any
) -> Job:
    limit, trains = service.config.queue_limit, columns.get("kind") != "evaluation"
    if session.execute(select(func.count()).where(Job.status == "queued")).scalar_one() >= limit:
        raise Busy(
            f"The queue is full, at {limit:,}. Wait, cancel a job, or raise ROWWISE_QUEUE_LIMIT."
        )
    sources = spec.data.all_sources if trains else spec.data.sources("test")
    for dataset_id in (dataset_ids := sorted(filter(is_dataset_id, sources))):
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
