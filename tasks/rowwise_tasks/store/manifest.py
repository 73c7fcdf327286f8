"""What a checkpoint holds. This is a stored format: see `docs/architecture.md` to change it."""

from typing import Any, Self

from pydantic import BaseModel

from rowwise_tasks.errors import Conflict

FORMAT_VERSION = 1


class RunState(BaseModel):
    """All of a run that is not an array. The step is also its position in the data."""

    steps_per_epoch: int
    iterations: int = 0
    optimizer_iterations: dict[str, int] = {}
    loss_sum: float = 0.0
    loss_steps: int = 0
    metrics: dict[str, float] = {}
    metrics_iterations: int | None = None
    best_metrics: dict[str, float] = {}
    best_iterations: int | None = None
    score_to_beat: float | None = None
    evaluations_without_gain: int = 0


class StoredArray(BaseModel):
    offset: int
    dtype: str
    shape: tuple[int, ...]


class Pack(BaseModel):
    """Named arrays, in C order, end to end in one blob."""

    blob_id: str
    size: int
    sha256: str
    """Of each array's name, type, shape and bytes, in the order of the names."""
    arrays: dict[str, StoredArray]


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    state: RunState
    variables: Pack
    encoder: Pack
    made_with: dict[str, str]
    """The libraries and the processor, on which a result's last bits depend."""
    best: "Manifest | None" = None
    """The best checkpoint so far, if that is an earlier one. A restored job needs it too."""

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Self:
        if stored["format_version"] > FORMAT_VERSION:
            raise Conflict(
                f"The checkpoint has format {stored['format_version']}, and this release reads "
                f"up to {FORMAT_VERSION}. Upgrade Rowwise."
            )
        return cls.model_validate(stored)

    def blob_ids(self) -> set[str]:
        earlier = self.best.blob_ids() if self.best else set()
        return {self.variables.blob_id, self.encoder.blob_id, *earlier}
