"""A job as the API describes it."""

from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from rowwise_app.api.views import Creator, JobSummary, View
from rowwise_tasks.spec.defaults import monitor_in
from rowwise_tasks.store import schema, workers


class OptimizerProgress(BaseModel):
    """The number of steps that one of a job's optimizers has applied."""

    name: str
    iterations: int


class Preparation(BaseModel):
    """How far a job has come in preparing its data."""

    stage: str
    share_done: float = Field(description="The share of this stage that is done, from 0 to 1.")


class Job(View):
    """A training or evaluation job, with its status, progress and metrics."""

    id: str
    name: str
    spec: dict[str, Any]
    status: schema.Status
    waiting_for: str | None = Field(description="What it waits for, while it is queued.")
    cancel_requested: bool
    iterations: int
    stale_count: int = Field(description="The gradients dropped for `distribution.staleness`.")
    stale_share: float = Field(description="`stale_count / (iterations + 1)`.")
    total_iterations: int | None = Field(description="Known once the rows are counted.")
    steps_per_second: float | None = Field(description="While it runs, over the last few seconds.")
    seconds_left: float | None = Field(description="The time to its last step, at that rate.")
    optimizers: list[OptimizerProgress]
    monitor: str = Field(description="The metric that picks the best checkpoint.")
    metrics: dict[str, float] = Field(description="The latest evaluation.")
    best_metrics: dict[str, float] = Field(description="The evaluation of the best checkpoint.")
    best_iterations: int | None
    baseline_metrics: dict[str, float] = Field(
        description="The metrics of predicting the mean, or of listing the most popular items."
    )
    test_metrics: dict[str, float] = Field(description="The best checkpoint's, on `data.test`.")
    test_baseline_metrics: dict[str, float]
    preparation: Preparation | None = Field(
        description="Its progress until an attempt's first step."
    )
    attempt: int
    threads: int | None
    runtime: str | None = Field(description="`tensorflow` or `jax`, once an attempt is prepared.")
    device: str | None = Field(description="What that attempt runs on, such as `1 × CPU`.")
    tags: list[str]
    served_as: list[str] = Field(description="The model names that point at it.")
    kind: schema.Kind = Field(description="What it does with its parent's checkpoint, if any.")
    sweep_id: str | None
    sweep_name: str | None = Field(description="Null if it has no sweep, or that is deleted.")
    parent_id: str | None
    parent: JobSummary | None = Field(description="Null if it has none, or that is deleted.")
    parent_checkpoint_id: str | None
    warnings: list[str]
    error: str | None
    created_by: Creator
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None


def describer(session: Session) -> Callable[[schema.Job], Job]:
    """Return a function that describes stored jobs, and looks up only once what they share."""
    live_workers = cache(lambda: workers.alive(session))
    summary = cache(lambda job_id: JobSummary.of(session, job_id))
    sweep_name = cache(lambda id_: session.scalar(select(schema.Sweep.name).filter_by(id=id_)))
    names = session.execute(select(schema.ModelName.name, schema.ModelName.job_id)).all()

    def describe(job: schema.Job) -> Job:
        live = () if job.ended_at else live_workers()
        rates = (worker.steps_per_second for worker in live if worker.job_id == job.id)
        rate = next(filter(None, rates), None) if job.status == "running" else None
        steps_left = max(0, (job.total_iterations or 0) - job.iterations)
        derived = {
            "steps_per_second": rate,
            "monitor": monitor_in(job.spec),
            "seconds_left": steps_left / rate if rate else None,
            "waiting_for": workers.waiting_for(job, live),
            "stale_share": job.stale_count / (job.iterations + 1),
            "optimizers": [
                OptimizerProgress(name=name, iterations=count)
                for name, count in job.optimizer_iterations.items()
            ],
            "served_as": sorted(name for name, job_id in names if job_id == job.id),
            "sweep_name": job.sweep_id and sweep_name(job.sweep_id),
            "parent": summary(job.parent_id),
        }
        columns = {name: getattr(job, name) for name in Job.model_fields if name not in derived}
        return Job.model_validate(columns | derived)

    return describe
