"""The training step, for any layout, device and runtime. XLA compiles it as one program.

It finds a batch's distinct rows, gathers them, computes their gradients, and runs each optimizer's
rule on those rows in place.
"""

from collections.abc import Sequence
from typing import Protocol

from keras import ops

from rowwise.arrays import Array
from rowwise.backends.active import backend
from rowwise.backends.portable import Tensor, Variable
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.training.model.variables import Variables
from rowwise_tasks.training.step.computation import Computation
from rowwise_tasks.training.step.lookups import AnyLookup


class LookupFinder(Protocol):
    """A way to find the distinct rows of a batch: on the device, or on the host."""

    state: Sequence[Variable]
    """The variables that it keeps on the device."""

    def prepare(self, batch: Batch) -> list[Array]:
        """Return the arrays that the other methods take as `ids`. This runs on the host."""

    def to_train(self, ids: Sequence[Tensor]) -> list[AnyLookup]:
        """Return each stack's lookup, in which no row repeats. This runs in compiled code."""

    def to_score(self, ids: Sequence[Tensor]) -> list[AnyLookup]:
        """Return each stack's lookup, in which rows may repeat. This runs in compiled code."""

    def rows_of(self, ids: Sequence[Array]) -> list[Array]:
        """Return each stack's rows that a step will change, perhaps with repeats, on the host."""

    def note_step(self, ids: Sequence[Array]) -> None:
        """Record that a batch is being trained on. Call it for every such batch."""

    def update_marks(self) -> None:
        """Add the rows that steps have looked up to `Variables.changed`."""


class Step:
    """A model's step and its scoring, as functions of tensors that a runtime can compile."""

    def __init__(
        self, variables: Variables, computation: Computation, lookups: LookupFinder
    ) -> None:
        self._variables, self._computation, self._lookups = variables, computation, lookups
        self.state = [*variables.all, *lookups.state]
        """Every variable that `train` reads or changes."""

    def train(
        self, numeric: Tensor, labels: Tensor, loss_weights: Tensor, keys: Tensor, *ids: Tensor
    ) -> Tensor:
        """Take one step, and return the batch's loss before it."""
        lookups, dense = self._lookups.to_train(ids), self._variables.read_dense()
        rows = self._gather(lookups)
        loss, gradients = self._computation.gradients(
            dense, rows, lookups, numeric, labels, loss_weights, keys
        )
        self._variables.optimizers.apply([lookup.rows for lookup in lookups], *gradients)
        return loss

    def score(self, numeric: Tensor, *ids: Tensor) -> Tensor:
        """Return each example's score."""
        lookups, dense = self._lookups.to_score(ids), self._variables.read_dense()
        return self._computation.scores(dense, self._gather(lookups), lookups, numeric)

    def _gather(self, lookups: Sequence[AnyLookup]) -> list[Tensor]:
        pairs = zip(self._variables.tables, lookups, strict=True)
        return [backend.gather(table, ops.ravel(lookup.rows)) for table, lookup in pairs]
