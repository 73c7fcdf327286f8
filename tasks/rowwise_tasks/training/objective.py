"""From the rows that a batch looked up to its scores and its loss. Nothing here reads a table."""

from collections.abc import Sequence

import tensorflow as tf
from keras import ops

from rowwise.backends.portable import Tensor
from rowwise.embedding import lookups
from rowwise.settings.models import Architecture
from rowwise_tasks.training.variables import Variables


class Objective:
    """`looked_up` is a (batch, features, width) tensor for each stack."""

    def __init__(self, architecture: Architecture, variables: Variables, is_large: bool) -> None:
        self.architecture, self._variables, self._is_large = architecture, variables, is_large
        self.readers = [lookups.reader_of(stack, architecture) for stack in variables.stacks]
        self.l2 = architecture.family.embedding_l2

    def scores(self, looked_up: Sequence[Tensor], numeric: Tensor) -> Tensor:
        parts: dict[str, list[tuple[tuple[int, ...], Tensor]]] = {}
        for stack, reader, x in zip(self._variables.stacks, self.readers, looked_up, strict=True):
            parts.setdefault(stack.part, []).append((reader.features, x))
        joined = {part: _side_by_side(x) for part, x in parts.items()}
        inputs = {"numeric": numeric, "is_costly_to_join": self._is_large, **joined}
        return self.architecture.score(ops, self._variables.dense, **inputs)

    def losses(self, looked_up: Sequence[Tensor], numeric: Tensor, labels: Tensor) -> Tensor:
        """Each example's, without the L2 term."""
        scores = self.scores(looked_up, numeric)
        if self.architecture.task == "binary":
            return tf.nn.sigmoid_cross_entropy_with_logits(labels, scores)
        return tf.square(scores - labels)

    def gradients(
        self, tape: tf.GradientTape, loss: Tensor, looked_up: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Those of `looked_up`, and those of the dense variables."""
        dense = [variable.value for variable in self._variables.dense.values()]
        # A factorization of one feature has no pairs, and so no use for its embeddings.
        return tape.gradient(loss, (list(looked_up), dense), unconnected_gradients="zero")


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
