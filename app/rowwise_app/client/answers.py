"""The API's answers, as typed dicts.

A newer service may add keys. Times are ISO 8601 strings. The service's `/docs` page describes the
fields.
"""

from typing import Any, Literal, TypedDict

Json = dict[str, Any]
Metrics = dict[str, float]
"""Values by the metric's name, such as `{"rmse": 0.87}`."""
Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Role = Literal["predict", "read", "train", "admin"]


class FieldError(TypedDict):
    """One fault in a request: a JSON pointer to the field, and what is wrong with it."""

    pointer: str
    detail: str


class Dataset(TypedDict):
    """An uploaded file."""

    id: str
    name: str
    size_bytes: int
    sha256: str
    format: Json
    created_by: str | None
    created_at: str


class Validation(TypedDict):
    """What a valid spec would train, and the memory that it would need."""

    variables: list[Json]
    memory_bytes: int
    device_memory_bytes: int | None
    warnings: list[str]
    spec: Json


class Suggestion(TypedDict):
    """A suggested spec, with comments by JSON pointer and the reasons for unused columns."""

    spec: Json
    comments: dict[str, str]
    left_out: dict[str, str]
    warnings: list[str]


class JobSummary(TypedDict):
    """A job's name, and its best value of the metric that it monitors."""

    id: str
    name: str
    monitor: str
    score: float | None


class Job(TypedDict):
    """A training or evaluation job, with its status, progress and metrics."""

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
    monitor: str
    metrics: Metrics
    best_metrics: Metrics
    best_iterations: int | None
    baseline_metrics: Metrics
    test_metrics: Metrics
    test_baseline_metrics: Metrics
    attempt: int
    threads: int | None
    runtime: Literal["tensorflow", "jax"] | None
    device: str | None
    served_as: list[str]
    sweep_id: str | None
    sweep_name: str | None
    parent_id: str | None
    parent: JobSummary | None
    parent_checkpoint_id: str | None
    warnings: list[str]
    error: str | None
    created_by: str | None
    created_at: str
    started_at: str | None
    ended_at: str | None


class Metric(TypedDict):
    """One point of a job's training or validation curve."""

    id: int
    iterations: int
    name: str
    value: float


class Event(TypedDict):
    """Something that happened to a job, such as a change of status or a warning."""

    id: int
    kind: str
    message: str
    attempt: int
    iterations: int
    created_at: str


class LogLine(TypedDict):
    """One line that a job's trainer printed."""

    id: int
    attempt: int
    text: str
    created_at: str


class Checkpoint(TypedDict):
    """A saved state of a job, from which it can be restored."""

    id: str
    iterations: int
    digest: str
    digest_version: int
    stored_bytes: int
    base_iterations: int
    format_version: int
    metrics: Metrics
    best: bool
    created_at: str


class Predictions(TypedDict):
    """One prediction for each row, and by column the number of unknown ids.

    A prediction is a number or, with several labels, a dict of numbers by label.
    """

    predictions: list[Any]
    job_id: str
    unknown_ids: dict[str, int]


class Recommendation(TypedDict):
    """One recommended id and its score."""

    id: str
    score: float


class Recommendations(TypedDict):
    """A list of recommendations for each row, best first."""

    recommendations: list[list[Recommendation]]
    job_id: str
    column: str
    user_column: str | None
    unknown_ids: dict[str, int]
    unknown_candidates: int
    max_rows: int
    index_recall: float | None
    rerank_job_id: str | None


class SimilarItems(TypedDict):
    """A list of items for each id, nearest first. Each score is a cosine."""

    similar: list[list[Recommendation]]
    job_id: str
    column: str
    unknown_ids: dict[str, int]


class Trial(TypedDict):
    """One trial of a sweep: the values that it tried, and its job's outcome."""

    number: int
    job_id: str | None
    status: Literal["running", "succeeded", "failed", "pruned", "cancelled"]
    waiting_for: str | None
    is_stopping: bool
    values: Json
    metrics: Metrics
    error: str | None


class Sweep(TypedDict):
    """A hyperparameter search, with its trials and the best of them so far."""

    id: str
    name: str
    status: Status
    waiting_for: str | None
    cancel_requested: bool
    spec: Json
    space: Json
    total_trials: int
    parallel: int
    seed: int
    prune: bool
    monitor: str | None
    trials: list[Trial]
    best_trial: int | None
    best_job_id: str | None
    best_metrics: Metrics
    best_values: Json
    warnings: list[str]
    error: str | None
    created_by: str | None
    created_at: str
    ended_at: str | None


class ModelWithHistory(TypedDict):
    """A model's name, the job that it points at, and each job that it has pointed at."""

    name: str
    job_id: str
    job: JobSummary
    version: int
    updated_at: str
    history: list[Json]
    rolls_back_to: JobSummary | None


class Caller(TypedDict):
    """The name and the role of a request's API key. The name is None if it needed no key."""

    name: str | None
    role: Role


class Key(TypedDict):
    """An API key, without its secret."""

    name: str
    role: Role
    created_by: str | None
    created_at: str


class NewKey(Key):
    """A new API key, with its secret."""

    secret: str
    warnings: list[str]


class Delivery(TypedDict):
    """One message to one webhook, and how far its sending has come."""

    id: str
    origin: str
    payload: Json
    status: Literal["pending", "delivered", "failed"]
    attempts: int
    due_at: str | None
    error: str | None
    created_at: str
