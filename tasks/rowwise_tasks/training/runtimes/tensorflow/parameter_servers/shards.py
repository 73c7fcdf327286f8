"""A model's variables on parameter servers. No process ever holds a whole table.

Of n servers, the one numbered r mod n holds a table's row r, and its slots. Each has ordinary
variables and an optimizer of its own. The first also has the dense variables.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rowwise.arrays import Array
from rowwise.families.architecture import Architecture
from rowwise.settings.layout import OptimizerLayout
from rowwise.settings.optimizers import Shape
from rowwise_tasks.training.model.parts import Part, Source, rows_per_slice
from rowwise_tasks.training.model.stacks import Stack, plan_stacks
from rowwise_tasks.training.model.variables import Variables, new_row_flags
from rowwise_tasks.training.runtimes.tensorflow.devices import NamedDevice


class WholePart(NamedTuple):
    """A `Part` as it would be if the model were on one machine."""

    shape: Shape
    dtype: str
    rows: slice | None
    stack_index: int | None


class ShardedVariables:
    """A model's `Variables` across parameter servers, read and loaded as if they were whole."""

    def __init__(
        self,
        architecture: Architecture,
        layout: OptimizerLayout,
        initial: Source | None,
        servers: Sequence[str],
    ) -> None:
        self.servers, self.stacks = servers, plan_stacks(architecture, layout)
        self.changed = new_row_flags(self.stacks)
        shard_stacks = [_shard_of(stack, len(servers)) for stack in self.stacks]
        self._starts = [
            tuple(map(_starts, pair)) for pair in zip(self.stacks, shard_stacks, strict=True)
        ]
        self.shards: list[Variables] = []
        for server in servers:
            dense = {} if self.shards else architecture.dense_shapes()
            self.shards.append(Variables(layout, shard_stacks, dense, NamedDevice(server)))
        if initial:
            self.load_weights(initial)
        for shard in self.shards:
            shard.build_optimizers()
        self.optimizers = self.shards[0].optimizers
        """The first server's optimizers. Every server counts the same steps."""
        spans = {m.path: span for stack in self.stacks for m, span in stack.spans().items()}
        self.parts: dict[str, WholePart] = {}
        for name, part in self.shards[0].parts.items():
            rows = part.rows and spans[name if name in spans else name.rpartition(":")[0]]
            shape = (rows.stop - rows.start, *part.shape[1:]) if rows else part.shape
            self.parts[name] = WholePart(shape, part.dtype, rows, part.stack_index)

    def locate(self, stack: int, rows: Array) -> tuple[Array, Array]:
        """Return the server of each of these rows of a stack, and its row number there."""
        whole, shard_starts = self._starts[stack]
        table = np.searchsorted(whole, rows, "right") - 1
        within, server = np.divmod(rows - whole[table], len(self.servers))
        return server, (shard_starts[table] + within).astype(np.int32)

    def read(self, name: str) -> Array:
        """Return a part's whole value, gathered from the servers."""
        return np.concatenate(list(self.slices(name)))

    def load_weights(self, source: Source) -> None:
        """Set every weight, and leave the slots as they are."""
        self._load(source, [shard.weights for shard in self.shards])

    def load(
        self, source: Source, total: int, children: Mapping[str, int], skipped: Collection[str] = ()
    ) -> None:
        """Set the counts of steps, and every weight and slot that is not `skipped`."""
        held = [shard.parts.items() for shard in self.shards]
        self._load(source, [{name: x for name, x in own if name not in skipped} for own in held])
        for shard in self.shards:
            shard.optimizers.set_iterations(total, children)

    def slices(self, name: str) -> Iterator[Array]:
        """Yield a part's value in slices of rows."""
        whole, count = self.parts[name], len(self.servers)
        if whole.rows is None:
            yield np.atleast_1d(self.shards[0].fetch(self.shards[0].parts[name]))
            return
        parts, size = [shard.parts[name] for shard in self.shards], rows_per_slice(whole.shape)
        for start in range(0, whole.shape[0], size):
            rows = np.arange(start, min(start + size, whole.shape[0]))
            piece = np.empty((len(rows), *whole.shape[1:]), whole.dtype)
            for index, part in enumerate(parts):
                assert part.rows
                own = rows % count == index
                ids = part.rows.start + rows[own] // count
                piece[own] = self.shards[index].devices.read_rows(part.variable, ids)
            yield piece

    def _load(self, source: Source, held: Sequence[Mapping[str, Part]]) -> None:
        for name, first in sorted(held[0].items()):
            if first.rows is None:
                for shard, parts in zip(self.shards, held, strict=True):
                    if name in parts:
                        shard.load_part(name, source)
                continue
            for rows, values in source.runs(name):
                within, servers = np.divmod(rows, len(held))
                for index, parts in enumerate(held):
                    own = servers == index
                    ids = first.rows.start + within[own]
                    self.shards[index].devices.write_rows(parts[name].variable, ids, values[own])


def _shard_of(stack: Stack, servers: int) -> Stack:
    """Return the stack that each server holds: 1/`servers` of each table's rows, rounded up."""
    members = (m._replace(shape=(-(-m.shape[0] // servers), m.shape[1])) for m in stack.members)
    return Stack(stack.owner, tuple(members))


def _starts(stack: Stack) -> Array:
    return np.array([span.start for span in stack.spans().values()])
