"""Steps that a cluster's workers take at the same time, against its parameter servers.

A worker fetches the rows that its batch looks up, computes their gradients, and sends each
server those of its own rows. A server applies them in one XLA program, which locks its
variables, so steps that overlap lose none of each other's updates.
"""

import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import rowwise
from rowwise.arrays import Array
from rowwise.backends.active import backend
from rowwise.backends.portable import Tensor
from rowwise.families.architecture import Architecture
from rowwise.settings.layout import OptimizerLayout
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.training.model.parts import Source
from rowwise_tasks.training.model.snapshot import EVERYTHING, BlockingSnapshot, Wanted
from rowwise_tasks.training.runtimes.tensorflow.devices import NamedDevice, compiled
from rowwise_tasks.training.runtimes.tensorflow.parameter_servers.cluster import Cluster
from rowwise_tasks.training.runtimes.tensorflow.parameter_servers.shards import ShardedVariables
from rowwise_tasks.training.step import host_lookups
from rowwise_tasks.training.step.computation import Computation, Gradients
from rowwise_tasks.training.step.learner import AnyLearner, Outcome
from rowwise_tasks.training.step.lookups import AnyLookup
from rowwise_tasks.training.step.objective import Objective

_POLL_SECONDS = 0.2
_STEPS_PER_WORKER = 2
"""The steps in flight for each worker.

One that is queued has read nothing yet, so it grows no staler.
"""


class Routes(NamedTuple):
    """A batch's lookups, arranged by the server that holds each row."""

    lookups: list[AnyLookup]
    """Each stack's lookup, with its rows ordered by server and numbered as on that server."""
    counts: Array
    """Each stack's count of rows on each server, and then of padding: (stacks, servers + 1)."""
    sizes: Array
    """For each stack, the size to which servers pad their rows: XLA compiles anew for each."""


class ClusterLearner(AnyLearner):
    """Trains asynchronously on a cluster, and drops stale gradients if given a `staleness`."""

    def __init__(
        self,
        architecture: Architecture,
        layout: OptimizerLayout,
        initial: Source | None,
        cluster: Cluster,
        staleness: int | None = None,
        precision: str = "float32",
    ) -> None:
        self._cluster = cluster
        self.variables = ShardedVariables(architecture, layout, initial, cluster.servers)
        for shard in self.variables.shards:
            tables = {id(p.variable): p.variable.value for p in shard.parts.values() if p.rows}
            cluster.hold(tables.values())
        self.guard: Any = None
        if staleness is not None:
            with tf.device(cluster.servers[0]):
                job_optimizer = self.variables.shards[0].optimizers.composite
                self.guard = rowwise.DropStaleGradientOptimizer(job_optimizer, staleness)
        objective = Objective(architecture, self.variables.stacks)
        self._readers, computing = (
            objective.readers,
            NamedDevice(cluster.device, cluster.accelerator),
        )
        self._computation = Computation(objective, computing, precision)
        self._gradients = compiled(self._computation.gradients)
        self._scores = compiled(self._computation.scores)
        self._applies = [compiled(shard.optimizers.apply) for shard in self.variables.shards]
        self._score = tf.function(self._whole_score, autograph=False)
        self._steps: set[Future[Any]] = set()
        self._open_snapshot: BlockingSnapshot | None = None

    @property
    def in_flight(self) -> int:
        return len(self._steps)

    def submit(self, batch: Batch) -> list[Outcome]:
        if self._open_snapshot:
            self._open_snapshot.wait()
        lookups = host_lookups.prepare(batch, self._readers)
        for changed, lookup in zip(self.variables.changed, lookups, strict=True):
            changed[lookup.rows] = True
        arguments = self.route(lookups), *batch.by_example
        self._steps.add(self._cluster.schedule(self._whole_step, arguments))
        return self._wait(_STEPS_PER_WORKER * self._cluster.workers - 1)

    def drain(self) -> list[Outcome]:
        return self._wait(0)

    def score(self, batch: Batch) -> Array:
        routes = self.route(host_lookups.prepare(batch, self._readers))
        return self._score(routes, batch.numeric).numpy()[: batch.size]

    def snapshot(self, wanted: Wanted = EVERYTHING) -> BlockingSnapshot:
        self._open_snapshot = BlockingSnapshot(self.variables.slices, wanted)
        return self._open_snapshot

    def route(self, lookups: Sequence[AnyLookup]) -> Routes:
        """Sort each lookup's rows by server, and renumber them as on that server."""
        routed, counts, servers = [], [], len(self._cluster.servers)
        for index, (stack, lookup) in enumerate(zip(self.variables.stacks, lookups, strict=True)):
            holders, rows = self.variables.locate(index, lookup.rows)
            holders[lookup.rows == stack.shape[0]] = servers
            order = np.argsort(holders, kind="stable")
            moved_to = np.argsort(order).astype(np.int32)
            routed.append(lookup._replace(rows=rows[order], places=moved_to[lookup.places]))
            counts.append(np.bincount(holders, minlength=servers + 1))
        padded, most = np.sum(counts, axis=1), np.max(np.array(counts)[:, :-1], axis=1)
        # One fraction for all stacks, or their sizes would multiply into many programs.
        halvings = int(np.min(padded // np.maximum(most, 1))).bit_length() - 1
        return Routes(routed, np.array(counts, np.int32), (padded >> halvings).astype(np.int32))

    def _wait(self, most_in_flight: int) -> list[Outcome]:
        """Collect the outcomes of finished steps, until at most so many are in flight."""
        outcomes, since = [], time.monotonic()
        while True:
            self._cluster.tend(time.monotonic() - since)
            seconds = _POLL_SECONDS if self.in_flight > most_in_flight else 0
            ended, self._steps = wait(self._steps, seconds, FIRST_COMPLETED)
            for step in ended:
                (loss, is_fresh), since = step.result(), time.monotonic()
                outcomes.append(Outcome(float(loss), bool(is_fresh)))
            if self.in_flight <= most_in_flight:
                return outcomes

    def _whole_step(self, routes: Routes, *examples: Tensor) -> tuple[Tensor, Tensor]:
        """Fetch rows, compute gradients and send them. A cluster worker runs this."""
        computed_at = [self.guard.read_step()] if self.guard else []
        with tf.control_dependencies(computed_at):
            dense, rows = self._fetch(routes)
        with tf.device(self._cluster.device):
            loss, gradients = self._gradients(dense, rows, routes.lookups, *examples)
        is_fresh = self.guard.admit(*computed_at, [loss]) if self.guard else tf.constant(True)
        self._send(routes, gradients, is_fresh)
        return loss, is_fresh

    def _whole_score(self, routes: Routes, numeric: Tensor) -> Tensor:
        return self._scores(*self._fetch(routes), routes.lookups, numeric)

    def _fetch(self, routes: Routes) -> tuple[dict[str, Tensor], list[Tensor]]:
        variables, rows = self.variables, []
        ids = self._by_server([lookup.rows for lookup in routes.lookups], routes)
        for index, lookup in enumerate(routes.lookups):
            pieces = []
            for server, shard, own in zip(variables.servers, variables.shards, ids, strict=True):
                with tf.device(server):
                    pieces.append(backend.gather(shard.tables[index], own[index]))
            padded = _padded(tf.concat(pieces, 0), size := lookup.rows.shape[0], 0)
            rows.append(tf.ensure_shape(padded, (size, None)))
        return variables.shards[0].read_dense(), rows

    def _send(self, routes: Routes, gradients: Gradients, is_fresh: Tensor) -> None:
        ids = self._by_server([lookup.rows for lookup in routes.lookups], routes)
        sums, sizes = self._by_server(gradients.rows, routes), tf.unstack(routes.sizes)
        for index, shard in enumerate(self.variables.shards):
            ends = [stack.shape[0] for stack in shard.stacks]
            with tf.device(self.variables.servers[index]):
                rows = list(map(_padded, ids[index], sizes, ends))
                values = [_padded(x, size, 0) for x, size in zip(sums[index], sizes, strict=True)]
                dense = gradients.dense if shard.dense else []
                # Around the XLA program, since within it a branch would copy the tables.
                tf.cond(is_fresh, partial(self._applies[index], rows, values, dense), lambda: None)

    def _by_server(self, stacks: Sequence[Tensor], routes: Routes) -> list[tuple[Tensor, ...]]:
        """Split each stack's tensor by server, and return each server's pieces."""
        parts = len(self._cluster.servers) + 1
        split = [tf.split(x, routes.counts[index], num=parts) for index, x in enumerate(stacks)]
        return list(zip(*split, strict=True))[:-1]


def _padded(x: Tensor, size: Tensor, value: int) -> Tensor:
    padding = [[0, size - tf.shape(x)[0]], *[[0, 0]] * (len(x.shape) - 1)]
    return tf.pad(x, padding, constant_values=value)
