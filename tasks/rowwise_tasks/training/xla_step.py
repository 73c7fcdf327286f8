"""The step for any layout: one XLA program that gathers rows, computes, and scatters them back."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from rowwise.backends.active import backend
from rowwise.backends.on_tensorflow import DistinctRows
from rowwise.backends.portable import Tensor
from rowwise.embedding import lookups
from rowwise.embedding.lookups import Lookup
from rowwise.models.numbers import Array
from rowwise.settings.stock import StockSettings
from rowwise_tasks.data.batches import Bags, Batch
from rowwise_tasks.training import bag_lookups
from rowwise_tasks.training.bag_lookups import BagLookup
from rowwise_tasks.training.objective import Objective
from rowwise_tasks.training.variables import Variables

Found = Lookup | BagLookup


class Gradients(NamedTuple):
    rows: list[Tensor]
    """For each stack, the summed gradient of each row of its lookup."""
    dense: list[Tensor]


class XlaStep:
    def __init__(self, variables: Variables, objective: Objective) -> None:
        self._variables, self._objective = variables, objective
        self._step = tf.function(self._whole_step, jit_compile=True, autograph=False)
        self._score = tf.function(self._score_ids, jit_compile=True, autograph=False)
        self._score_bags = tf.function(self._score_found, jit_compile=True, autograph=False)

    def prepare(self, batch: Batch) -> Sequence[Found]:
        if isinstance(batch.ids, Bags):
            return bag_lookups.prepare(batch.ids, self._objective.readers)
        return lookups.prepare(batch.ids, self._objective.readers)

    def train(self, batch: Batch, found: Sequence[Found]) -> float:
        for changed, lookup in zip(self._variables.changed, found, strict=True):
            changed[lookup.rows] = True
        with self._variables.turn():
            return float(self._step(found, batch.numeric, batch.labels, batch.shares))

    def score(self, batch: Batch) -> Array:
        if isinstance(batch.ids, Bags):
            return self._score_bags(self.prepare(batch), batch.numeric).numpy()
        return self._score(batch.ids, batch.numeric).numpy()

    def _whole_step(
        self, found: Sequence[Found], numeric: Tensor, labels: Tensor, shares: Tensor
    ) -> Tensor:
        loss, gradients = self.compute(self.gather(found), found, numeric, labels, shares)
        self.apply(gradients, found)
        return loss

    def gather(self, found: Sequence[Found]) -> list[Tensor]:
        """The distinct rows that the batch reads, for each stack."""
        return [
            backend.gather(t, f.rows) for t, f in zip(self._variables.tables, found, strict=True)
        ]

    def compute(
        self,
        rows: Sequence[Tensor],
        found: Sequence[Found],
        numeric: Tensor,
        labels: Tensor,
        shares: Tensor,
    ) -> tuple[Tensor, Gradients]:
        """The loss, in which each example has its share, and its gradients. It reads no table."""
        looked_up = [tf.gather(r, f.places) for r, f in zip(rows, found, strict=True)]
        with tf.GradientTape() as tape:
            tape.watch(looked_up)
            pooled = self._pooled(looked_up, found, labels.shape[0])
            losses = self._objective.losses(pooled, numeric, labels)
            if l2 := self._objective.l2:
                squares = self._pooled([x * x for x in looked_up], found, labels.shape[0], False)
                losses += l2 * tf.add_n([tf.reduce_sum(x, (1, 2)) for x in squares])
            loss = tf.reduce_sum(losses * shares)
        each, of_dense = self._objective.gradients(tape, loss, looked_up)
        summed = [
            tf.math.unsorted_segment_sum(gradient, f.places, f.rows.shape[0])
            for gradient, f in zip(each, found, strict=True)
        ]
        return loss, Gradients(summed, of_dense)

    def apply(self, gradients: Gradients, found: Sequence[Found]) -> None:
        """Run each owner's rule. It must be compiled: only XLA drops the padding rows."""
        variables = self._variables
        of_tables = []
        for stack, values, lookup in zip(variables.stacks, gradients.rows, found, strict=True):
            if isinstance(variables.layout.optimizers[stack.owner], StockSettings):
                # These walk the whole table in any case, and know nothing of padding.
                of_tables.append(tf.math.unsorted_segment_sum(values, lookup.rows, stack.shape[0]))
            else:
                of_tables.append(DistinctRows(values, lookup.rows, tf.constant(stack.shape)))
        variables.optimizer.apply(
            [*of_tables, *gradients.dense], [*variables.tables, *variables.dense.values()]
        )

    def _score_ids(self, ids: Tensor, numeric: Tensor) -> Tensor:
        looked_up = [
            backend.gather(table, tf.gather(ids, reader.features, axis=1) + reader.first_rows)
            for table, reader in zip(self._variables.tables, self._objective.readers, strict=True)
        ]
        return self._objective.scores(looked_up, numeric)

    def _score_found(self, found: Sequence[Found], numeric: Tensor) -> Tensor:
        looked_up = [tf.gather(r, f.places) for r, f in zip(self.gather(found), found, strict=True)]
        return self._objective.scores(self._pooled(looked_up, found, numeric.shape[0]), numeric)

    def _pooled(
        self, looked_up: Sequence[Tensor], found: Sequence[Found], size: int, weighted: bool = True
    ) -> list[Tensor]:
        """(batch, features, width) for each stack. Single ids have that shape already."""
        pooled = []
        for x, lookup, reader in zip(looked_up, found, self._objective.readers, strict=True):
            if isinstance(lookup, BagLookup):
                terms, features = (
                    x * lookup.weights[:, None] if weighted else x,
                    len(reader.features),
                )
                sums = tf.math.unsorted_segment_sum(terms, lookup.bags, size * features + 1)
                x = tf.reshape(sums[:-1], (size, features, x.shape[1]))
            pooled.append(x)
        return pooled
