"""The API's answers about data sets, histories and workers, and the bases of all its models."""

from datetime import datetime
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy.orm import Session

from rowwise_tasks.spec.defaults import monitor_in
from rowwise_tasks.store import schema
from rowwise_tasks.validation import memory
from rowwise_tasks.validation.plan import Plan

T = TypeVar("T")
Creator = Annotated[
    str | None, Field(description="The name of the API key that made it, if one was needed.")
]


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
    format: dict[str, Any] = Field(description="How previews and suggestions read it.")
    created_by: Creator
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
    def of(cls, plan: Plan, **further: Any) -> Self:
        """Describe a validated spec's plan, with any `further` fields of a subclass."""
        shapes = plan.architecture.shapes()
        return cls(
            variables=[OwnedVariable.of(plan, path, shape) for path, shape in shapes.items()],
            memory_bytes=plan.memory_bytes,
            device_memory_bytes=plan.device_memory_bytes,
            warnings=plan.warnings,
            spec=plan.spec.document(),
            **further,
        )


class JobSummary(BaseModel):
    """A job's name and score, for an answer that refers to the job."""

    id: str
    name: str
    monitor: str
    score: float | None = Field(description="Its best value of `monitor`, once it is evaluated.")

    @classmethod
    def of(cls, session: Session, job_id: str | None) -> Self | None:
        """Describe a job, or return None if it has been deleted."""
        if (job := session.get(schema.Job, job_id) if job_id else None) is None:
            return None
        monitor = monitor_in(job.spec)
        score = (job.test_metrics | job.best_metrics).get(monitor)
        return cls(id=job.id, name=job.name, monitor=monitor, score=score)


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
    job_id: str | None = Field(description="What it ran at its last heartbeat, while it is alive.")
    job: JobSummary | None = None
    steps_per_second: float | None = Field(description="Its rate between its last two heartbeats.")

    @classmethod
    def of(cls, session: Session, worker: schema.Worker) -> Self:
        """Describe a worker. A dead one runs nothing, whatever it last said."""
        view = cls.model_validate(worker)
        view.job = JobSummary.of(session, worker.job_id if worker.alive else None)
        if view.job is None:
            view.job_id = view.steps_per_second = None
        return view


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
