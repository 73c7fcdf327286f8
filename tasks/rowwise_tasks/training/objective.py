"""From the rows that a batch looked up to its scores and its loss. Nothing here reads a table."""

from collections.abc import Mapping, Sequence
from typing import Any

from keras import ops, tree

from rowwise.backends.portable import Tensor
from rowwise.embedding import lookups
from rowwise.settings.models import Architecture
from rowwise.settings.stacks import Stack

_NEVER = -1e9
Dense = Mapping[str, Tensor]
"""The dense variables or their values, by logical name."""


class Objective:
    """`looked_up` is a (batch, features, width) tensor for each stack."""

    def __init__(
        self, architecture: Architecture, stacks: Sequence[Stack], is_large: bool = False
    ) -> None:
        self.architecture, self._stacks, self._is_large = architecture, stacks, is_large
        self.readers = [lookups.reader_of(stack, architecture) for stack in stacks]
        self.l2 = architecture.family.embedding_l2

    def scores(
        self, dense: Dense, looked_up: Sequence[Tensor], numeric: Tensor, dtype: str = "float32"
    ) -> Tensor:
        """The model computes in `dtype`. What goes in and what comes out is float32."""
        dense, inputs = self._inputs(dense, looked_up, numeric, dtype)
        return ops.cast(self.architecture.score(ops, dense, **inputs), "float32")

    def softmax_losses(
        self,
        dense: Dense,
        looked_up: Sequence[Tensor],
        numeric: Tensor,
        log_shares: Tensor,
        is_real: Tensor,
        dtype: str = "float32",
    ) -> Tensor:
        """Each example's loss in telling its item from the batch's others.

        A common item is in more batches, so the log of its share is taken off its score (Bengio
        and Senécal 2008). An item that comes twice counts twice, as that correction assumes.
        """
        dense, inputs = self._inputs(dense, looked_up, numeric, dtype)
        user, item = self.architecture.towers(ops, dense, **inputs)
        logits = ops.cast(ops.matmul(user.vectors, ops.transpose(item.vectors)), "float32")
        offsets = ops.cast(item.offsets[:, 0], "float32") - log_shares
        own = ops.cast(ops.sum(user.vectors * item.vectors, 1), "float32") + offsets
        return ops.logsumexp(logits + ops.where(is_real, offsets, _NEVER), 1) - own

    def penalized(self, looked_up: Sequence[Tensor]) -> list[Tensor]:
        """What L2 acts on. In retrieval a bias is the log of a share, and far from 0."""
        spared = "bias" if self.architecture.task == "retrieval" else None
        return [x for x, stack in zip(looked_up, self._stacks, strict=True) if stack.part != spared]

    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Each example's, without the L2 term."""
        if self.architecture.task == "binary":
            return ops.binary_crossentropy(labels, scores, from_logits=True)
        return ops.square(scores - labels)

    def _inputs(
        self, dense: Dense, looked_up: Sequence[Tensor], numeric: Tensor, dtype: str
    ) -> tuple[Dense, dict[str, Any]]:
        if dtype != "float32":
            inputs = dict(dense), list(looked_up), numeric
            dense, looked_up, numeric = tree.map_structure(lambda x: ops.cast(x, dtype), inputs)
        parts: dict[str, list[tuple[tuple[int, ...], Tensor]]] = {}
        for stack, reader, x in zip(self._stacks, self.readers, looked_up, strict=True):
            parts.setdefault(stack.part, []).append((reader.features, x))
        joined = {part: _side_by_side(x) for part, x in parts.items()}
        return dense, joined | {"numeric": numeric, "is_costly_to_join": self._is_large}


def _side_by_side(stacks: Sequence[tuple[tuple[int, ...], Tensor]]) -> Tensor:
    """(batch, summed width) in the features' order, from each stack's (batch, features, width)."""
    if len(stacks) == 1:
        # The usual case. XLA would not see that splitting and joining it changes nothing.
        ((_, x),) = stacks
        return ops.reshape(x, (x.shape[0], -1))
    by_feature: dict[int, Tensor] = {}
    for features, x in stacks:
        by_feature |= zip(features, ops.unstack(x, axis=1), strict=True)
    return ops.concatenate([by_feature[index] for index in sorted(by_feature)], axis=1)
