"""What a checkpoint holds. This is a stored format: see `docs/architecture.md` to change it."""

from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import BaseModel

from rowwise_tasks.errors import Conflict

FORMAT_VERSION = 6

StepKind = Literal["xla", "kernels", "mlp"]


class RunState(BaseModel):
    """All of a run that is not an array."""

    steps_per_epoch: int
    iterations: int = 0
    stale_count: int = 0
    inherited_steps: int = 0
    """What the optimizers had counted before a warm start."""
    optimizer_iterations: dict[str, int] = {}
    loss_sum: float = 0.0
    loss_steps: int = 0
    metrics: dict[str, float] = {}
    metrics_iterations: int | None = None
    best_metrics: dict[str, float] = {}
    best_iterations: int | None = None
    score_to_beat: float | None = None
    evaluations_without_gain: int = 0

    @property
    def batches(self) -> int:
        """The position in the data. A batch whose gradient was dropped is not taken again."""
        return self.iterations + self.stale_count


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


class Delta(BaseModel):
    """All that has changed since a full copy, so a restore never needs an earlier delta."""

    base_iterations: int
    digest: str
    """The `sha256` that a full copy of this step would have."""
    pack: Pack
    rows: dict[str, str]
    """For an array of which `pack` holds only some rows, the array there of their numbers."""


class Manifest(BaseModel):
    """A field's default is what the earlier formats, which lack it, meant."""

    format_version: int = FORMAT_VERSION
    state: RunState
    variables: Pack
    """A full copy: of this step or, with a `delta`, of an earlier one."""
    delta: Delta | None = None
    encoder: Pack
    catalog: Pack | None = None
    step: StepKind = "xla"
    """The kinds round differently, so a run keeps its own."""
    files: dict[str, str] = {}
    """The SHA-256 of each source that is no upload, and so might change."""
    made_with: dict[str, str]
    """The libraries and the devices, on which a result's last bits depend."""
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

    @property
    def digest(self) -> str:
        return self.delta.digest if self.delta else self.variables.sha256

    @property
    def base_iterations(self) -> int:
        return self.delta.base_iterations if self.delta else self.state.iterations

    @property
    def stored_bytes(self) -> int:
        if self.delta:
            return self.delta.pack.size
        return sum(pack.size for pack in (self.variables, self.encoder, self.catalog) if pack)

    def table_rows(self, tables: Iterable[str]) -> dict[str, int]:
        return {t: self.variables.arrays[f"tables/{t}/embeddings"].shape[0] for t in tables}

    def blob_ids(self) -> set[str]:
        earlier = self.best.blob_ids() if self.best else set()
        packs = self.variables, self.encoder, self.catalog, self.delta and self.delta.pack
        return earlier | {pack.blob_id for pack in packs if pack}
