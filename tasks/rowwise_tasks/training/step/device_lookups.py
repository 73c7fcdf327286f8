"""Finds the distinct rows of a batch on the device, without sorting, and marks them as changed."""

import math
from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from rowwise.arrays import Array
from rowwise.backends.active import backend
from rowwise.backends.portable import Tensor, Variable
from rowwise.encoding.bags import Bags
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.training.model.stacks import Reader
from rowwise_tasks.training.model.variables import Variables
from rowwise_tasks.training.runtime_api.base import Devices, NewVariables
from rowwise_tasks.training.runtime_api.padding import NO_ROW
from rowwise_tasks.training.step.lookups import AnyLookup, BagLookup, Lookup
from rowwise_tasks.training.step.stack_ids import padded_lookups


class DeviceLookups:
    """The step's `LookupFinder` on a device. Its `ids` are one matrix, or each reader's bags."""

    def __init__(self, variables: Variables, readers: Sequence[Reader]) -> None:
        self._changed, self._readers = variables.changed, readers
        # A table's embeddings and biases have equal readers, and share the work.
        sizes = {r: table.shape[0] for r, table in zip(readers, variables.tables, strict=True)}
        self._finders = {r: RowFinder(size, variables.devices) for r, size in sizes.items()}
        self.state: Sequence[Variable] = [finder.cells for finder in self._finders.values()]

    def prepare(self, batch: Batch) -> list[Array]:
        if not isinstance(batch.ids, Bags):
            return [batch.ids]
        lookups = padded_lookups(batch.ids, self._readers).values()
        return [x for each in lookups for x in (each.rows, each.weights, each.bags)]

    def to_train(self, ids: Sequence[Tensor]) -> list[AnyLookup]:
        lookups = {}
        for reader, lookup in self._with_repeats(ids).items():
            rows, places = self._finders[reader].distinct(lookup.rows)
            lookups[reader] = lookup._replace(rows=rows, places=places)
        return [lookups[reader] for reader in self._readers]

    def to_score(self, ids: Sequence[Tensor]) -> list[AnyLookup]:
        lookups = self._with_repeats(ids)
        return [lookups[reader] for reader in self._readers]

    def rows_of(self, ids: Sequence[Array]) -> list[Array]:
        if len(ids) == 1:
            return [(ids[0][:, r.features] + _ints(r.first_rows)).ravel() for r in self._readers]
        rows = dict(zip(self._finders, ids[::3], strict=True))
        return [rows[reader][rows[reader] != NO_ROW] for reader in self._readers]

    def note_step(self, ids: Sequence[Array]) -> None:
        """Do nothing, since the device marks the rows itself."""

    def update_marks(self) -> None:
        marks = {reader: finder.take_marks() for reader, finder in self._finders.items()}
        for changed, reader in zip(self._changed, self._readers, strict=True):
            changed[:-1] |= marks[reader][: reader.stack_rows]

    def _with_repeats(self, ids: Sequence[Tensor]) -> dict[Reader, AnyLookup]:
        """Return each reader's lookup without removing repeats, so each id has its own row."""
        if len(ids) > 1:
            return {
                reader: BagLookup(rows, ops.arange(rows.shape[0], dtype="int32"), weights, bags)
                for reader, rows, weights, bags in zip(
                    self._finders, ids[::3], ids[1::3], ids[2::3], strict=True
                )
            }
        lookups: dict[Reader, AnyLookup] = {}
        for reader in self._finders:
            rows = ops.take(ids[0], _ints(reader.features), axis=1) + _ints(reader.first_rows)
            places = ops.arange(rows.shape[0] * rows.shape[1], dtype="int32")
            lookups[reader] = Lookup(rows, ops.reshape(places, rows.shape))
        return lookups


class RowFinder:
    """Finds the distinct rows of one stack, with an integer cell for each of its rows.

    Each lookup writes its position into its row's cell, where the lowest stays, and reads the cell
    back. That first lookup of the row then collects the gradients of all the others. A cell is 0
    until its row is looked up, so the cells are also the marks that a delta checkpoint needs.
    """

    def __init__(self, rows: int, devices: Devices) -> None:
        self.cells: Variable

        def make() -> NewVariables:
            # Keras makes an "int" 64 bits wide on TensorFlow, which keeps int32 off a GPU.
            self.cells = keras.Variable("zeros", (rows,), "int", trainable=False)
            return NewVariables([self.cells])

        devices.create(make)
        self._take_marks = devices.compile(self._marks, [self.cells], assigns=True)

    def distinct(self, looked_up: Tensor) -> tuple[Tensor, Tensor]:
        """Within a compiled step, find the distinct rows among those looked up.

        Returns:
            Each row once, with `NO_ROW` in the places that are left over, and for each lookup its
            index there. No result depends on the order in which the device's threads run.
        """
        shape, size = tuple(looked_up.shape), self.cells.shape[0]
        count = math.prod(shape)
        ids, cells = ops.reshape(looked_up, (count,)), self.cells.value
        if count >= size:  # The whole stack is no longer than a list of the lookups.
            hits = _scatter(ops.zeros_like(cells), ids, ops.ones(count, self.cells.dtype), "max")
            self.cells.assign(ops.maximum(cells, hits))
            rows = ops.where(hits > 0, ops.arange(size, dtype="int32"), NO_ROW)
            return rows, ops.minimum(looked_up, size - 1)
        positions = ops.arange(count, dtype="int32")
        # The first pass wipes out what earlier steps left. XLA's deterministic mode leaves a
        # scatter of maxima or minima as it is, and would slow a plain assignment down.
        cells = _scatter(cells, ids, ops.full((count,), NO_ROW, self.cells.dtype), "max")
        self.cells.assign(_scatter(cells, ids, ops.cast(positions + 1, self.cells.dtype), "min"))
        is_real = ids < size
        firsts = ops.cast(backend.gather(self.cells, ids), "int32") - 1
        places = ops.where(is_real, firsts, positions)
        return ops.where(ops.equal(places, positions), ids, NO_ROW), ops.reshape(places, shape)

    def take_marks(self) -> Array:
        """Return whether each row was looked up since the last call, and clear those marks."""
        return np.array(self._take_marks())

    def _marks(self) -> Tensor:
        marks = ops.greater(self.cells, 0)
        self.cells.assign(ops.zeros_like(self.cells.value))
        return marks


def _scatter(cells: Tensor, ids: Tensor, values: Tensor, reduction: str) -> Tensor:
    return ops.scatter_update(cells, ids[:, None], values, reduction)


def _ints(numbers: Sequence[int]) -> Array:
    return np.array(numbers, np.int32)
