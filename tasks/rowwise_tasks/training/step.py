"""The training step: one XLA program that gathers rows, computes, and scatters them back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rowwise.backends.active import backend
from rowwise.backends.on_tensorflow import DistinctRows
from rowwise.backends.portable import Tensor
from rowwise.embedding import lookups
from rowwise.embedding.lookups import Lookup
from rowwise.models import families
from rowwise.models.encoder import Array
from rowwise.settings.models import Architecture
from rowwise.settings.stacks import Layout
from rowwise.settings.stock import StockSettings
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.training.variables import Read, Variables


class Gradients(NamedTuple):
    rows: list[Tensor]
    """For each stack, the summed gradient of each row of its lookup."""
    dense: list[Tensor]


class Learner:
    """A model and its optimizers, with the compiled functions that train and score it."""

    def __init__(self, architecture: Architecture, layout: Layout, read: Read) -> None:
        self.architecture = architecture
        self.variables = Variables(architecture, layout, read)
        self._layout = layout
        self._readers = [lookups.reader_of(stack, architecture) for stack in self.variables.stacks]
        self._step = tf.function(self._whole_step, jit_compile=True, autograph=False)
        self._score = tf.function(self._score_ids, jit_compile=True, autograph=False)

    def train(self, batch: Batch) -> float:
        """Take one step, and return the batch's loss before it."""
        found = lookups.prepare(batch.ids, self._readers)
        shares = np.zeros(len(batch.labels), np.float32)
        shares[: batch.size] = 1 / batch.size
        return float(self._step(found, batch.numeric, batch.labels, shares))

    def score(self, batch: Batch) -> Array:
        return self._score(batch.ids, batch.numeric).numpy()[: batch.size]

    def _whole_step(
        self, found: Sequence[Lookup], numeric: Tensor, labels: Tensor, shares: Tensor
    ) -> Tensor:
        loss, gradients = self.compute(self.gather(found), found, numeric, labels, shares)
        self.apply(gradients, found)
        return loss

    def gather(self, found: Sequence[Lookup]) -> list[Tensor]:
        """The distinct rows that the batch reads, for each stack."""
        return [
            backend.gather(t, f.rows) for t, f in zip(self.variables.tables, found, strict=True)
        ]

    def compute(
        self,
        rows: Sequence[Tensor],
        found: Sequence[Lookup],
        numeric: Tensor,
        labels: Tensor,
        shares: Tensor,
    ) -> tuple[Tensor, Gradients]:
        """The loss, in which each example has its share, and its gradients. It reads no table."""
        looked_up = [tf.gather(r, f.places) for r, f in zip(rows, found, strict=True)]
        with tf.GradientTape() as tape:
            tape.watch(looked_up)
            scores = self._forward(looked_up, numeric)
            if self.architecture.task == "binary":
                losses = tf.nn.sigmoid_cross_entropy_with_logits(labels, scores)
            else:
                losses = tf.square(scores - labels)
            if l2 := self.architecture.family.embedding_l2:
                losses += l2 * tf.add_n([tf.reduce_sum(x * x, (1, 2)) for x in looked_up])
            loss = tf.reduce_sum(losses * shares)
        dense = [variable.value for variable in self.variables.dense.values()]
        # A factorization of one feature has no pairs, and so no use for its embeddings.
        each, of_dense = tape.gradient(loss, (looked_up, dense), unconnected_gradients="zero")
        summed = [
            tf.math.unsorted_segment_sum(gradient, f.places, f.rows.shape[0])
            for gradient, f in zip(each, found, strict=True)
        ]
        return loss, Gradients(summed, of_dense)

    def apply(self, gradients: Gradients, found: Sequence[Lookup]) -> None:
        """Run each owner's rule. It must be compiled: only XLA drops the padding rows."""
        variables = self.variables
        of_tables = []
        for stack, values, lookup in zip(variables.stacks, gradients.rows, found, strict=True):
            if isinstance(self._layout.optimizers[stack.owner], StockSettings):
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
            for table, reader in zip(self.variables.tables, self._readers, strict=True)
        ]
        return self._forward(looked_up, numeric)

    def _forward(self, looked_up: Sequence[Tensor], numeric: Tensor) -> Tensor:
        parts: dict[str, list[tuple[tuple[int, ...], Tensor]]] = {}
        for stack, reader, x in zip(self.variables.stacks, self._readers, looked_up, strict=True):
            parts.setdefault(stack.part, []).append((reader.features, x))
        inputs = families.Inputs(numeric, **{part: _side_by_side(x) for part, x in parts.items()})
        return families.score(self.architecture.family, self.variables.dense, inputs)


def _side_by_side(stacks: Sequence[tuple[tuple[int, ...], Tensor]]) -> Tensor:
    """(batch, summed width) in the features' order, from each stack's (batch, features, width)."""
    if len(stacks) == 1:
        # The usual case. XLA would not see that splitting and joining it changes nothing.
        ((_, x),) = stacks
        return tf.reshape(x, (x.shape[0], -1))
    by_feature: dict[int, Tensor] = {}
    for features, x in stacks:
        by_feature |= zip(features, tf.unstack(x, axis=1), strict=True)
    return tf.concat([by_feature[index] for index in sorted(by_feature)], axis=1)
