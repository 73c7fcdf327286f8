"""Runs sweeps: creates them, submits their trials, records the outcomes, and ends them."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from rowwise_tasks.data.sources import reading
from rowwise_tasks.errors import Conflict, Invalid, NotFound, Refusal
from rowwise_tasks.jobs import submission
from rowwise_tasks.jobs.idempotency import once
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.spec.data import SOURCE_FIELDS, Data, is_dataset_id
from rowwise_tasks.store import datasets, deliveries, jobs, sweeps
from rowwise_tasks.store.clock import read_clock
from rowwise_tasks.store.schema import Job, Sweep, Trial, new_id
from rowwise_tasks.sweeps import pruning
from rowwise_tasks.sweeps.space import Point, space_of, spec_at
from rowwise_tasks.sweeps.validation import SweepRequest, validate_sweep
from rowwise_tasks.validation.plan import Plan

log = logging.getLogger(__name__)


def create(
    service: Service,
    request: SweepRequest,
    idempotency_key: str | None = None,
    created_by: str | None = None,
) -> Sweep:
    """Validate a sweep and store it. `advance_all` then submits its trials."""

    def make(**columns: Any) -> Sweep:
        base, space, sample, warnings = validate_sweep(
            request, partial(submission.plan_of, service)
        )
        sweep = Sweep(
            id=new_id("sweep"),
            name=sample.spec.name,
            spec=base,
            space={pointer: each.model_dump(exclude_none=True) for pointer, each in space.items()},
            warnings=warnings,
            dataset_ids=sorted(set(filter(is_dataset_id, sample.spec.all_sources))),
            monitor=sample.spec.monitor.name,
            memory_limit=service.config.memory_limit,
            created_by=created_by,
            **request.model_dump(include={"trials", "parallel", "seed", "prune"}),
            **columns,
        )
        with service.database.write() as session:
            if sample.parent and sample.parent.job:
                jobs.get(session, sample.parent.job, lock=True)
            for dataset_id in sweep.dataset_ids:
                datasets.get(session, dataset_id, lock=True)
            session.add(sweep)
        return sweep

    return once(service.database, Sweep, idempotency_key, request.model_dump(), make)


def cancel(session: Session, sweep_id: str) -> Sweep:
    """Cancel a sweep's running trials and start no more. The sweep ends once they stop."""
    sweep = sweeps.get(session, sweep_id, lock=True)
    if sweep.status in ("succeeded", "failed"):
        raise Conflict(f"The sweep has already {sweep.status}, so there is nothing to cancel.")
    if sweep.status == "running":
        sweep.cancel_requested = True
        for trial in sweeps.trials_of(session, sweep):
            if trial.job_id and trial.state == "running":
                with suppress(Conflict):  # It has just ended.
                    jobs.cancel(session, trial.job_id)
        _record_ended_trials(session, sweep)
    return sweep


def advance_all(service: Service) -> None:
    """Record the ended trials of every running sweep, and submit those that may start."""
    with service.database.read() as session:
        running = session.scalars(select(Sweep.id).where(Sweep.status == "running")).all()
    for sweep_id in running:
        try:
            with suppress(NotFound):  # It has ended, and been deleted.
                while _add_trial(service, sweep_id):
                    service.announce()
        except Exception:
            log.exception("%s could not be advanced, and will be tried again.", sweep_id)


def _add_trial(service: Service, sweep_id: str) -> bool:
    """Try to submit a sweep's next trial, and return whether to try for another now."""
    with service.database.write() as session:
        sweep = sweeps.get(session, sweep_id, lock=True)
        trials = _record_ended_trials(session, sweep)
    if not _may_add_trial(sweep, trials):
        return False
    # Validation reads files, so no lock is held for it. Another process may add this trial first.
    point, outcome = _propose(service, sweep, trials)
    with service.database.write() as session:
        sweep = sweeps.get(session, sweep_id, lock=True)
        if sweep.cancel_requested or len(sweeps.trials_of(session, sweep)) != len(trials):
            return not sweep.cancel_requested
        trial = Trial(sweep_id=sweep.id, number=len(trials), point=point, state="running")
        try:
            if isinstance(outcome, Refusal):
                raise outcome
            columns = {"sweep_id": sweep.id, "created_by": sweep.created_by}
            trial.job_id = submission.enqueue(service, session, outcome, **columns).id
        except Refusal as error:
            if not isinstance(error, Invalid):
                sweep.error = jobs.storable(f"The next trial waits: {error}")
                return False
            trial.state, trial.error = "failed", jobs.storable(str(error))
        sweep.error = None
        session.add(trial)
    return True


def _may_add_trial(sweep: Sweep, trials: Sequence[Trial]) -> bool:
    is_open = sweep.status == "running" and not sweep.cancel_requested
    running = sum(trial.state == "running" for trial in trials)
    return is_open and len(trials) < sweep.trials and running < sweep.parallel


def _propose(
    service: Service, sweep: Sweep, trials: Sequence[Trial]
) -> tuple[Point, Plan | Refusal]:
    """Choose the next trial's point, and return it with its plan or with why it has none."""
    from rowwise_tasks.sweeps import study  # Optuna is slow to load.

    space = space_of(sweep.space)
    with service.database.read() as session:
        monitor = sweeps.monitor_of(session, sweep)
    point = study.next_point(space, sweep.seed, trials, monitor)
    document = spec_at(sweep.spec, space, point)
    if "/name" not in space:
        document["name"] = f"{sweep.name[:180]} #{len(trials)}"
    try:
        return point, submission.plan_of(service, document, sweep.memory_limit)
    except Invalid as error:
        return point, _outage(service, sweep) or error


def _outage(service: Service, sweep: Sweep) -> Refusal | None:
    """Return the error of a source that cannot be opened now, which is no fault of a trial."""
    given = {split: sweep.spec["data"].get(split) for split in SOURCE_FIELDS}
    try:
        for name in Data.model_validate(given).all_sources:
            with reading(name), service.sources.get(name).open() as file:
                file.read(1)
    except Refusal as refusal:
        return refusal
    return None


def _record_ended_trials(session: Session, sweep: Sweep) -> Sequence[Trial]:
    """Record each ended trial's outcome, end the sweep after the last, and return all trials."""
    trials = sweeps.trials_of(session, sweep)
    for trial in (each for each in trials if each.state == "running"):
        job = session.get_one(Job, trial.job_id)
        if job.status not in ("queued", "running"):
            is_pruned = job.status == "cancelled" and pruning.was_pruned(session, job)
            trial.state = "pruned" if is_pruned else job.status
            trial.metrics, trial.error = job.best_metrics, job.error
    is_over = sweep.cancel_requested or len(trials) == sweep.trials
    if sweep.status == "running" and is_over and all(t.state != "running" for t in trials):
        sweep.status, sweep.error, sweep.ended_at = "succeeded", None, read_clock(session)
        if sweep.cancel_requested:
            sweep.status = "cancelled"
        elif all(trial.state != "succeeded" for trial in trials):
            last = trials[-1].error or "It was cancelled."
            sweep.status, sweep.error = "failed", f"No trial succeeded. The last: {last}"
        _tell_webhooks(session, sweep, trials)
    return trials


def _tell_webhooks(session: Session, sweep: Sweep, trials: Sequence[Trial]) -> None:
    best = sweeps.best(trials, sweeps.monitor_of(session, sweep))
    told = {name: getattr(sweep, name) for name in ("id", "name", "status", "created_by", "error")}
    told |= {"best_job_id": best and best.job_id, "best_metrics": best.metrics if best else {}}
    deliveries.add(session, f"sweep.{sweep.status}", told)
