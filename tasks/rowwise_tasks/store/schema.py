"""The tables. Any change here needs a migration in `rowwise_migrations`.

Times are seconds since 1970, on the database's clock.
"""

import secrets
import time
from typing import Annotated, Any, ClassVar, Literal

from sqlalchemy import (
    JSON,
    BigInteger,
    CheckConstraint,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Text,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, column_property, mapped_column, relationship

from rowwise_tasks.store.clock import Now

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Kind = Literal["new", "restore", "warm_start", "evaluation"]
TrialState = Literal["running", "succeeded", "failed", "pruned", "cancelled"]
Role = Literal["predict", "read", "train", "admin"]
"""What an API key may do. Each role includes those before it."""
DeliveryStatus = Literal["pending", "delivered", "failed"]
Json = dict[str, Any]

Id = Annotated[str, mapped_column(primary_key=True)]
# SQLite numbers rows by itself only for the type INTEGER, which holds 64 bits there.
Serial = Annotated[
    int, mapped_column(BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
]
Created = Annotated[float, mapped_column(default=Now())]
Creator = Annotated[str | None, mapped_column()]
"""The name of the API key that made a row, or None if the request needed none."""
OfJob = Annotated[str, mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"))]


def new_id(prefix: str) -> str:
    """Return a new id. Ids sort by creation time, so a page's last id is the next's cursor."""
    return f"{prefix}_{time.time_ns() // 1000:014x}{secrets.token_hex(4)}"


class Base(DeclarativeBase):
    """The base of all tables, which sets the names of constraints and the types of columns."""

    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ck": "ck_%(table_name)s_%(constraint_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        int: BigInteger,
        float: Double,
        bytes: LargeBinary,
        Status: String(16),
        Kind: String(16),
        TrialState: String(16),
        Role: String(16),
        DeliveryStatus: String(16),
        Json: JSON,
        list[str]: JSON,
    }


class Job(Base):
    """A training or evaluation job: its spec, its state in the queue, and its progress."""

    __tablename__ = "jobs"
    __table_args__ = (
        CheckConstraint(
            "status IN ('queued', 'running', 'succeeded', 'failed', 'cancelled')", name="status"
        ),
        CheckConstraint("(status = 'running') = (lease_expires_at IS NOT NULL)", name="lease"),
        Index(None, "status", "id"),
    )

    id: Mapped[Id]
    name: Mapped[str]
    spec: Mapped[Json]
    warnings: Mapped[list[str]]
    accelerator: Mapped[str]
    kind: Mapped[Kind] = mapped_column(default="new", server_default="new")
    parent_id: Mapped[str | None]
    """The job that this one came from. It is no foreign key, as a job may outlive its parent."""
    parent_checkpoint_id: Mapped[str | None]
    origin: Mapped[Json | None] = mapped_column(JSON(none_as_null=True), deferred=True)
    """The manifest of the parent's checkpoint, until a warm start or an evaluation ends."""
    sweep_id: Mapped[str | None]
    tags: Mapped[list[str]] = mapped_column(default=list, server_default="[]")
    tables: Mapped[Json | None] = mapped_column(JSON(none_as_null=True), deferred=True)
    """Once the data is prepared: the variables' `shapes`, and each split's `unknown_ids`."""
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    request_hash: Mapped[str | None]
    """The hash of the request that came with the key, to detect the key's reuse."""

    status: Mapped[Status] = mapped_column(default="queued")
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    attempt: Mapped[int] = mapped_column(default=0)
    """The number of claims so far. It fences out the writes of earlier attempts."""
    retries: Mapped[int] = mapped_column(default=0)
    """The number of attempts that died since the last checkpoint."""
    lease_expires_at: Mapped[float | None]
    announced_at: Mapped[float | None]
    """When the broker was last sent a message for this queued job, or None if one is due."""
    threads: Mapped[int | None]
    runtime: Mapped[str | None]
    device: Mapped[str | None]
    """With `runtime`, what the latest attempt that prepared its data ran on."""
    error: Mapped[str | None]

    iterations: Mapped[int] = mapped_column(default=0)
    stale_count: Mapped[int] = mapped_column(default=0, server_default="0")
    total_iterations: Mapped[int | None]
    optimizer_iterations: Mapped[Json]
    metrics: Mapped[Json] = mapped_column(default=dict)
    best_metrics: Mapped[Json] = mapped_column(default=dict)
    best_iterations: Mapped[int | None]
    test_metrics: Mapped[Json] = mapped_column(default=dict, server_default="{}")
    baseline_metrics: Mapped[Json] = mapped_column(default=dict, server_default="{}")
    test_baseline_metrics: Mapped[Json] = mapped_column(default=dict, server_default="{}")
    test_report: Mapped[Json | None] = mapped_column(JSON(none_as_null=True), deferred=True)
    """The `Report` that goes with `test_metrics`."""
    preparation: Mapped[Json | None] = mapped_column(JSON(none_as_null=True))
    """The `stage` and its `share_done`, while the running attempt prepares its data."""

    created_by: Mapped[Creator]
    created_at: Mapped[Created]
    started_at: Mapped[float | None]
    ended_at: Mapped[float | None]


class Event(Base):
    """Something that happened to a job, such as a change of status or a warning."""

    __tablename__ = "events"
    __table_args__ = (Index(None, "job_id", "id"), {"sqlite_autoincrement": True})

    id: Mapped[Serial]
    job_id: Mapped[OfJob]
    attempt: Mapped[int]
    iterations: Mapped[int]
    kind: Mapped[str]
    message: Mapped[str]
    created_at: Mapped[Created]


class Metric(Base):
    """One point of a job's training or validation curve."""

    __tablename__ = "metrics"
    __table_args__ = (Index(None, "job_id", "id"), {"sqlite_autoincrement": True})

    id: Mapped[Serial]
    job_id: Mapped[OfJob]
    iterations: Mapped[int]
    name: Mapped[str]
    value: Mapped[float]


class LogLine(Base):
    """One line that a job's trainer printed."""

    __tablename__ = "log_lines"
    __table_args__ = (Index(None, "job_id", "id"), {"sqlite_autoincrement": True})

    id: Mapped[Serial]
    job_id: Mapped[OfJob]
    attempt: Mapped[int]
    text: Mapped[str]
    created_at: Mapped[Created]


class Worker(Base):
    """A worker process, as of its last heartbeat."""

    __tablename__ = "workers"

    id: Mapped[Id]
    host: Mapped[str]
    pid: Mapped[int]
    accelerator: Mapped[str]
    runtime: Mapped[str | None]
    devices: Mapped[list[Any]] = mapped_column(JSON, server_default="[]")
    memory_bytes: Mapped[int | None]
    job_id: Mapped[str | None]
    steps_per_second: Mapped[float | None]
    last_heartbeat_at: Mapped[float]
    expires_at: Mapped[float] = mapped_column()
    alive: Mapped[bool] = column_property(expires_at > Now())


class Blob(Base):
    """A long run of bytes, kept as chunks. It lives while it is written or referred to."""

    __tablename__ = "blobs"

    id: Mapped[Id]
    size: Mapped[int] = mapped_column(default=0)
    chunk_size: Mapped[int]
    written_at: Mapped[float | None]
    """When the last chunk was written, or None once a checkpoint or a data set refers to it."""
    job_id: Mapped[str | None]
    attempt: Mapped[int | None]
    """With `job_id`, the attempt that writes it. Both are None for an upload."""


class Chunk(Base):
    """One piece of a blob, with its hash."""

    __tablename__ = "chunks"

    blob_id: Mapped[str] = mapped_column(
        ForeignKey("blobs.id", ondelete="CASCADE"), primary_key=True
    )
    position: Mapped[int] = mapped_column(primary_key=True)
    sha256: Mapped[str]
    data: Mapped[bytes]


class Checkpoint(Base):
    """A saved state of a job. Its `manifest` says where the arrays are."""

    __tablename__ = "checkpoints"
    __table_args__ = (UniqueConstraint("job_id", "iterations"),)

    id: Mapped[Id]
    job_id: Mapped[OfJob]
    iterations: Mapped[int]
    digest: Mapped[str]
    stored_bytes: Mapped[int]
    format_version: Mapped[int]
    metrics: Mapped[Json]
    manifest: Mapped[Json] = mapped_column(deferred=True)
    created_at: Mapped[Created]

    @property
    def base_iterations(self) -> int:
        """The step of the checkpoint's full copy."""
        delta = self.manifest.get("delta")
        return delta["base_iterations"] if delta else self.iterations

    @property
    def digest_version(self) -> int:
        """How the digest was computed."""
        return self.manifest.get("digest_version", 1)


class CheckpointBlob(Base):
    """A checkpoint's reference to a blob, which keeps the blob from being collected."""

    __tablename__ = "checkpoint_blobs"

    checkpoint_id: Mapped[str] = mapped_column(
        ForeignKey("checkpoints.id", ondelete="CASCADE"), primary_key=True
    )
    blob_id: Mapped[str] = mapped_column(ForeignKey("blobs.id"), primary_key=True, index=True)


class OriginBlob(Base):
    """A job's reference to a blob of its parent's checkpoint, which lasts until the job ends."""

    __tablename__ = "origin_blobs"

    job_id: Mapped[OfJob] = mapped_column(primary_key=True)
    blob_id: Mapped[str] = mapped_column(ForeignKey("blobs.id"), primary_key=True, index=True)


class Dataset(Base):
    """An uploaded file."""

    __tablename__ = "datasets"

    id: Mapped[Id]
    name: Mapped[str]
    size_bytes: Mapped[int]
    sha256: Mapped[str]
    blob_id: Mapped[str] = mapped_column(ForeignKey("blobs.id"), index=True)
    format: Mapped[Json] = mapped_column(default=dict, server_default="{}")
    """How previews and suggestions read it, as in a spec's `data.format`."""
    created_by: Mapped[Creator]
    created_at: Mapped[Created]


class JobDataset(Base):
    """A job's reference to a data set, which keeps the data set from being deleted."""

    __tablename__ = "job_datasets"

    job_id: Mapped[OfJob] = mapped_column(primary_key=True)
    dataset_id: Mapped[str] = mapped_column(ForeignKey("datasets.id"), primary_key=True, index=True)


class ModelName(Base):
    """A model's name, and the job that it points at now."""

    __tablename__ = "model_names"

    name: Mapped[Id]
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), index=True)
    version: Mapped[int]
    updated_at: Mapped[float]


class ModelVersion(Base):
    """One switch of a name. Its job may since have been deleted."""

    __tablename__ = "model_versions"

    name: Mapped[str] = mapped_column(
        ForeignKey("model_names.name", ondelete="CASCADE"), primary_key=True
    )
    version: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[str]
    falls_back_to: Mapped[int | None]
    """The version that a rollback from this one brings back."""
    created_by: Mapped[Creator]
    created_at: Mapped[Created]


class Sweep(Base):
    """A hyperparameter search: its request, and its state."""

    __tablename__ = "sweeps"

    id: Mapped[Id]
    name: Mapped[str]
    spec: Mapped[Json]
    space: Mapped[Json]
    trials: Mapped[int]
    """The number of trials to run."""
    parallel: Mapped[int]
    seed: Mapped[int]
    prune: Mapped[bool]
    monitor: Mapped[str | None]
    """The metric by which trials are compared. Sweeps from before schema 0007 have none."""
    warnings: Mapped[list[str]]
    dataset_ids: Mapped[list[str]]
    memory_limit: Mapped[int]
    """The API's memory limit. Workers submit trials too, and must validate them as it would."""
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    request_hash: Mapped[str | None]

    status: Mapped[Status] = mapped_column(default="running", index=True)
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    error: Mapped[str | None]
    created_by: Mapped[Creator]
    created_at: Mapped[Created]
    ended_at: Mapped[float | None]


class Trial(Base):
    """One trial of a sweep: its point in the search space, and its job's outcome."""

    __tablename__ = "trials"

    sweep_id: Mapped[str] = mapped_column(
        ForeignKey("sweeps.id", ondelete="CASCADE"), primary_key=True
    )
    number: Mapped[int] = mapped_column(primary_key=True)
    point: Mapped[Json]
    """For each JSON pointer of the space, a number or the index of a choice."""
    job_id: Mapped[str | None] = mapped_column(
        ForeignKey("jobs.id", ondelete="SET NULL"), index=True
    )
    state: Mapped[TrialState]
    metrics: Mapped[Json] = mapped_column(default=dict)
    error: Mapped[str | None]


class ApiKey(Base):
    """A named API key with its role. Only a hash of its secret is stored."""

    __tablename__ = "api_keys"

    name: Mapped[Id]
    role: Mapped[Role]
    sha256: Mapped[str] = mapped_column(unique=True)
    created_by: Mapped[Creator]
    created_at: Mapped[Created]


class Webhook(Base):
    """An address that is told when a job or a sweep ends."""

    __tablename__ = "webhooks"

    id: Mapped[Id]
    """A hash of the URL. The URL itself is not stored, as it may hold a secret."""
    origin: Mapped[str]
    """The URL's scheme, host and port."""
    seen_at: Mapped[float]
    """When a process last had it in its settings."""


class Delivery(Base):
    """One message to one webhook, and how far its sending has come."""

    __tablename__ = "deliveries"

    id: Mapped[Id]
    webhook_id: Mapped[str] = mapped_column(ForeignKey("webhooks.id", ondelete="CASCADE"))
    webhook: Mapped[Webhook] = relationship()
    payload: Mapped[Json]
    status: Mapped[DeliveryStatus] = mapped_column(default="pending")
    attempts: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[float | None] = mapped_column(default=Now(), index=True)
    """When it is next sent, or None unless it is pending."""
    error: Mapped[str | None]
    created_at: Mapped[Created]
