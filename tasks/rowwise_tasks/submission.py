"""How a job comes to be: from a spec, or from another job's checkpoint."""

import hashlib
import json
from typing import Any

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from rowwise_tasks.errors import Conflict, Invalid
from rowwise_tasks.service import Service
from rowwise_tasks.spec.overrides import validate_restore
from rowwise_tasks.spec.validation import Plan, validate
from rowwise_tasks.store import checkpoints, datasets, jobs
from rowwise_tasks.store.manifest import Manifest
from rowwise_tasks.store.schema import Job


def submit(service: Service, document: Any, idempotency_key: str | None = None) -> Job:
    request_hash = hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()
    if earlier := _repeated(service, idempotency_key, request_hash):
        return earlier
    plan = validate(service.database, document, service.config.memory_limit)
    try:
        with service.database.write() as session:
            return _create(
                session,
                plan,
                threads=plan.spec.training.threads,
                idempotency_key=idempotency_key,
                request_hash=request_hash,
            )
    except IntegrityError:
        if earlier := _repeated(service, idempotency_key, request_hash):
            return earlier  # The same request, sent twice at once.
        raise


def restore(
    service: Service, job_id: str, checkpoint_id: str | None, overrides: dict[str, Any]
) -> Job:
    database, limit = service.database, service.config.memory_limit
    while True:
        with database.read() as session:
            parent = jobs.get(session, job_id)
            checkpoint = checkpoints.find(session, parent, checkpoint_id)
            manifest = Manifest.load(checkpoint.manifest)
        try:
            plan = validate_restore(database, parent.spec, overrides, manifest.state, limit)
        except Invalid as error:
            raise Invalid([fault.under("overrides") for fault in error.faults]) from None
        with database.write() as session:
            # With the parent locked, retention cannot take the checkpoint from under us.
            parent = jobs.get(session, job_id, lock=True)
            if checkpoint.id not in [c.id for c in checkpoints.newest_first(session, parent)]:
                continue  # It did so while we validated.
            job = _create(session, plan, threads=parent.threads, parent_id=parent.id)
            checkpoints.rewind(session, job, manifest)
            job.total_iterations = plan.spec.training.total_steps(manifest.state.steps_per_epoch)
            jobs.note(session, job, "restored", f"From {checkpoint.id} of {parent.id}.")
            return job


def _repeated(service: Service, key: str | None, request_hash: str) -> Job | None:
    if key is None:
        return None
    with service.database.read() as session:
        job = session.scalar(select(Job).where(Job.idempotency_key == key))
    if job and job.request_hash != request_hash:
        raise Conflict(f"This Idempotency-Key made {job.id}, from another spec. Use a new key.")
    return job


def _create(session: Session, plan: Plan, **columns: Any) -> Job:
    spec = plan.spec
    for dataset_id in sorted(spec.data.dataset_ids):
        datasets.get(session, dataset_id, lock=True)
    job = jobs.create(
        session,
        spec.data.dataset_ids,
        name=spec.name,
        spec=spec.document(),
        warnings=plan.warnings,
        accelerator=spec.accelerator,
        optimizer_iterations=dict.fromkeys(spec.optimizers, 0),
        **columns,
    )
    session.refresh(job)
    return job
