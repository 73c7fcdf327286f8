"""The answers of the API, as typed dicts. A newer service may add keys. Times are ISO 8601."""

from typing import Any, Literal, TypedDict

Json = dict[str, Any]
Figures = dict[str, float]
Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class FieldError(TypedDict):
    pointer: str
    detail: str


class Dataset(TypedDict):
    id: str
    name: str
    size_bytes: int
    sha256: str
    created_at: str


class Validation(TypedDict):
    variables: list[Json]
    memory_bytes: int
    device_memory_bytes: int | None
    warnings: list[str]
    spec: Json


class Suggestion(TypedDict):
    spec: Json
    comments: dict[str, str]
    left_out: dict[str, str]
    warnings: list[str]


class Job(TypedDict):
    id: str
    name: str
    tags: list[str]
    kind: Literal["new", "restore", "warm_start", "evaluation"]
    spec: Json
    status: Status
    waiting_for: str | None
    cancel_requested: bool
    preparation: Json | None
    iterations: int
    total_iterations: int | None
    steps_per_second: float | None
    seconds_left: float | None
    stale_count: int
    stale_share: float
    optimizers: list[Json]
    metrics: Figures
    best_metrics: Figures
    best_iterations: int | None
    baseline_metrics: Figures
    test_metrics: Figures
    test_baseline_metrics: Figures
    attempt: int
    threads: int | None
    runtime: Literal["tensorflow", "jax"] | None
    device: str | None
    sweep_id: str | None
    parent_id: str | None
    parent_checkpoint_id: str | None
    warnings: list[str]
    error: str | None
    created_at: str
    started_at: str | None
    ended_at: str | None


class Metric(TypedDict):
    id: int
    iterations: int
    name: str
    value: float


class Event(TypedDict):
    id: int
    kind: str
    message: str
    attempt: int
    iterations: int
    created_at: str


class LogLine(TypedDict):
    id: int
    attempt: int
    text: str
    created_at: str


class Checkpoint(TypedDict):
    id: str
    iterations: int
    digest: str
    stored_bytes: int
    base_iterations: int
    format_version: int
    metrics: Figures
    best: bool
    created_at: str


class Predictions(TypedDict):
    predictions: list[float]
    job_id: str
    unknown_ids: dict[str, int]


class Recommendation(TypedDict):
    id: str
    score: float


class Recommendations(TypedDict):
    recommendations: list[list[Recommendation]]
    job_id: str
    column: str
    user_column: str | None
    unknown_ids: dict[str, int]
    unknown_candidates: int
    max_rows: int


class Trial(TypedDict):
    number: int
    job_id: str | None
    status: Literal["running", "succeeded", "failed", "pruned", "cancelled"]
    values: Json
    metrics: Figures
    error: str | None


class Sweep(TypedDict):
    id: str
    name: str
    status: Status
    cancel_requested: bool
    spec: Json
    space: Json
    total_trials: int
    parallel: int
    seed: int
    prune: bool
    trials: list[Trial]
    best_job_id: str | None
    best_metrics: Figures
    best_values: Json
    warnings: list[str]
    error: str | None
    created_at: str
    ended_at: str | None


class ModelWithHistory(TypedDict):
    name: str
    job_id: str
    version: int
    updated_at: str
    history: list[Json]
