"""The API's response models for data sets, jobs and workers, and the bases of all its models."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from rowwise_tasks.spec.defaults import monitor_in
from rowwise_tasks.store import schema, workers
from rowwise_tasks.validation import memory
from rowwise_tasks.validation.plan import Plan

T = TypeVar("T")


class View(BaseModel):
    """The base of answers that are filled from a database row's attributes."""

    model_config = ConfigDict(from_attributes=True)


class Page(BaseModel, Generic[T]):
    """One page of a list."""

    items: list[T]
    next: str | None = Field(description="Pass it as `after` for the next page; null on the last.")


class Dataset(View):
    """An uploaded file."""

    id: str
    name: str
    size_bytes: int
    sha256: str
    created_at: datetime


class DatasetWithRows(Dataset):
    """An uploaded file, with its header and first rows."""

    columns: list[str] = Field(description="The header, as a job would find it.")
    rows: list[list[str]] = Field(description="The next few lines, as text.")
    warnings: list[str] = Field(description="What was skipped, in doubt or unreadable in the file.")


class OwnedVariable(BaseModel):
    """One of a model's variables, and the optimizer that owns it."""

    path: str
    owner: str = Field(description="An optimizer's name, or `(frozen)` or `(state)` for none.")
    shape: list[int] = Field(description="A table's number of rows is an estimate.")
    slot_bytes: int = Field(description="The memory of the state that its owner keeps for it.")
    slot_bytes_by_type: dict[str, int] | None = Field(
        description="For a table, the same under SM3, Adagrad and Adam."
    )

    @classmethod
    def of(cls, plan: Plan, path: str, shape: tuple[int, ...]) -> Self:
        """Describe the variable at `path` in a validated spec's plan."""
        owner, is_table = plan.layout.owners[path], path.startswith("tables/")
        return cls(
            path=path,
            owner=owner,
            shape=list(shape),
            slot_bytes=memory.slot_bytes(plan.layout.optimizers[owner], shape, table=is_table),
            slot_bytes_by_type=memory.slot_bytes_by_type(shape) if is_table else None,
        )


class Validation(BaseModel):
    """What a valid spec would train, and the memory that it would need."""

    variables: list[OwnedVariable]
    memory_bytes: int
    device_memory_bytes: int | None = Field(description="On each GPU or TPU; null for a cpu job.")
    warnings: list[str]
    spec: dict[str, Any] = Field(description="The spec with its defaults filled in.")

    @classmethod
    def of(cls, plan: Plan) -> Self:
        """Describe a validated spec's plan."""
        shapes = plan.architecture.shapes()
        return cls(
            variables=[OwnedVariable.of(plan, path, shape) for path, shape in shapes.items()],
            memory_bytes=plan.memory_bytes,
            device_memory_bytes=plan.device_memory_bytes,
            warnings=plan.warnings,
            spec=plan.spec.document(),
        )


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
    kind: schema.Kind = Field(description="What it does with its parent's checkpoint, if any.")
    sweep_id: str | None
    parent_id: str | None
    parent_checkpoint_id: str | None
    warnings: list[str]
    error: str | None
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None

    @classmethod
    def of(cls, job: schema.Job, live_workers: Sequence[schema.Worker]) -> Self:
        """Describe a stored job. The live workers tell its rate, or what it waits for."""
        rates = (worker.steps_per_second for worker in live_workers if worker.job_id == job.id)
        rate = next(filter(None, rates), None) if job.status == "running" else None
        steps_left = max(0, (job.total_iterations or 0) - job.iterations)
        derived = {
            "steps_per_second": rate,
            "monitor": monitor_in(job.spec),
            "seconds_left": steps_left / rate if rate else None,
            "waiting_for": workers.waiting_for(job, live_workers),
            "stale_share": job.stale_count / (job.iterations + 1),
            "optimizers": [
                OptimizerProgress(name=name, iterations=count)
                for name, count in job.optimizer_iterations.items()
            ],
        }
        columns = {name: getattr(job, name) for name in cls.model_fields if name not in derived}
        return cls.model_validate(columns | derived)


class Metric(View):
    """One point of a job's training or validation curve."""

    id: int
    iterations: int
    name: str
    value: float


class Event(View):
    """Something that happened to a job, such as a change of status or a warning."""

    id: int
    kind: str
    message: str
    attempt: int
    iterations: int
    created_at: datetime


class LogLine(View):
    """One line that a job's trainer printed."""

    id: int
    attempt: int
    text: str
    created_at: datetime


class Device(BaseModel):
    """A processor, GPU or TPU that a worker can use."""

    name: str
    description: str
    memory_bytes: int | None


class Worker(View):
    """A worker process, as of its last heartbeat."""

    id: str
    host: str
    pid: int
    accelerator: str
    runtime: str | None = Field(description="The runtime of its jobs, unless one needs the other.")
    devices: list[Device]
    memory_bytes: int | None = Field(description="The memory of its machine or container.")
    alive: bool = Field(description="Whether its last heartbeat is within a lease period.")
    last_heartbeat_at: datetime
    job_id: str | None = Field(description="What it ran at its last heartbeat.")
    steps_per_second: float | None = Field(description="Its rate between its last two heartbeats.")


class Checkpoint(View):
    """A saved state of a job, from which it can be restored."""

    id: str
    iterations: int
    digest: str = Field(description="A hash of the logical weights and slots.")
    digest_version: int = Field(description="Only digests of the same version can be compared.")
    stored_bytes: int = Field(description="A delta's size, or a full copy's with the vocabularies.")
    base_iterations: int = Field(description="The step of its full copy: its own, or a delta's.")
    format_version: int
    metrics: dict[str, float] = Field(description="The evaluation at this step, if there was one.")
    best: bool = False
    created_at: datetime


class Request(BaseModel):
    """The base of request bodies. It refuses unknown fields."""

    model_config = ConfigDict(extra="forbid")


class Health(BaseModel):
    """The answer of a healthy service, with its release."""

    status: str
    version: str
