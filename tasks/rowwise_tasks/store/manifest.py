"""The manifest, which describes what a checkpoint holds.

This is a stored format. Read `docs/architecture.md` before changing it.
"""

from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import BaseModel

from rowwise.families.calibration import Calibration
from rowwise_tasks.errors import Conflict
from rowwise_tasks.store.report import Report

FORMAT_VERSION = 9

StepKind = Literal["xla", "kernels", "mlp"]
"""Which implementation of the training step a run uses. A stored `mlp` goes on as `kernels`."""


class RunState(BaseModel):
    """Everything about a training run that is not an array."""

    steps_per_epoch: int
    iterations: int = 0
    """The number of steps applied."""
    stale_count: int = 0
    """The number of gradients that were dropped as stale."""
    inherited_steps: int = 0
    """The steps that the optimizers had counted before a warm start."""
    optimizer_iterations: dict[str, int] = {}
    loss_sum: float = 0.0
    """The sum of the losses of the `loss_steps` steps since the loss was last recorded."""
    loss_steps: int = 0
    metrics: dict[str, float] = {}
    metrics_iterations: int | None = None
    """The step at which `metrics` were evaluated."""
    calibration: Calibration | None = None
    """What that evaluation fitted, if the spec sets `training.calibration`."""
    tree_weights: list[float] | None = None
    """The weight that it gave the trees in each label's score, if the spec has `trees`."""
    validation_digest: str | None = None
    """A hash of the validation rows, if the model's trees have learned from them."""
    lowest_log_loss: tuple[float, int] | None = None
    """A binary task's lowest validation log loss so far, and its step."""
    best_metrics: dict[str, float] = {}
    best_iterations: int | None = None
    score_to_beat: float | None = None
    """The score that an evaluation must improve on for early stopping to count a gain."""
    evaluations_without_gain: int = 0

    @property
    def batches(self) -> int:
        """The number of batches consumed, which includes those whose gradient was dropped."""
        return self.iterations + self.stale_count


class StoredArray(BaseModel):
    """The byte offset, type and shape of an array in a pack."""

    offset: int
    dtype: str
    shape: tuple[int, ...]


class Pack(BaseModel):
    """Named arrays, in C order, end to end in one blob."""

    blob_id: str
    size: int
    sha256: str
    """The arrays' digest: for a full copy in the manifest's version, and otherwise in version 1."""
    arrays: dict[str, StoredArray]


class Delta(BaseModel):
    """All that has changed since a full copy, so a restore never needs an earlier delta."""

    base_iterations: int
    """The step of the full copy."""
    digest: str
    """The `sha256` that a full copy of this step would have."""
    pack: Pack
    rows: dict[str, str]
    """For each array of which `pack` holds only some rows, the name of the array in `pack` that
    holds their numbers."""


class Manifest(BaseModel):
    """A checkpoint's run state, and where its arrays are stored.

    A field's default is what the earlier formats, which lack that field, meant.
    """

    format_version: int = FORMAT_VERSION
    state: RunState
    variables: Pack
    """A full copy of the weights and slots: of this step or, with a `delta`, of an earlier one."""
    delta: Delta | None = None
    digest_version: int = 1
    """How the digest is computed. A run keeps its own, so that its digests stay comparable."""
    encoder: Pack
    """The vocabularies and statistics that turn raw rows into the model's inputs."""
    catalog: Pack | None = None
    """The items and the users' histories, for recommending."""
    trees: Pack | None = None
    """The boosted trees, which never change during a run."""
    validation_trees: Pack | None = None
    """The trees that score the validation rows, if `trees` have learned from those."""
    step: StepKind = "xla"
    """The run's kind of training step. The kinds round differently, so a run keeps its own."""
    files: dict[str, str] = {}
    """The SHA-256 of each source that is no upload, and so might change."""
    made_with: dict[str, str]
    """The libraries and the devices, on which a result's last bits depend."""
    report: Report | None = None
    """The details of this step's evaluation, if that was the best so far."""
    best: "Manifest | None" = None
    """The best checkpoint so far, if that is an earlier one. A restored job needs it too."""

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Self:
        """Parse a stored manifest, or raise `Conflict` if a newer release wrote it."""
        if stored["format_version"] > FORMAT_VERSION:
            raise Conflict(
                f"The checkpoint has format {stored['format_version']}, and this release reads "
                f"up to {FORMAT_VERSION}. Upgrade Rowwise."
            )
        return cls.model_validate(stored)

    @property
    def digest(self) -> str:
        """The hash of the weights and slots, which is the same for a delta as for a full copy."""
        return self.delta.digest if self.delta else self.variables.sha256

    @property
    def base_iterations(self) -> int:
        """The step of the checkpoint's full copy."""
        return self.delta.base_iterations if self.delta else self.state.iterations

    @property
    def stored_bytes(self) -> int:
        """The size of the delta, or else of the full copy with the parts that never change."""
        if self.delta:
            return self.delta.pack.size
        return sum(pack.size for pack in (self.variables, *self.fixed_packs.values()) if pack)

    @property
    def fixed_packs(self) -> dict[str, Pack | None]:
        """The packs that a run writes once and its checkpoints share, by their fields' names."""
        names = "encoder", "catalog", "trees", "validation_trees"
        return {name: getattr(self, name) for name in names}

    def table_rows(self, tables: Iterable[str]) -> dict[str, int]:
        """Return the number of rows of each of these tables."""
        return {t: self.variables.arrays[f"tables/{t}/embeddings"].shape[0] for t in tables}

    def blob_ids(self) -> set[str]:
        """Return the ids of all blobs that this checkpoint, or its `best`, needs."""
        earlier = self.best.blob_ids() if self.best else set()
        packs = self.variables, *self.fixed_packs.values(), self.delta and self.delta.pack
        return earlier | {pack.blob_id for pack in packs if pack}
