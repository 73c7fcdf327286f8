"""Computes a batch's scores and loss from its looked-up rows. Nothing here reads a table."""

from collections.abc import Mapping, Sequence
from typing import Any

from keras import ops, tree

from rowwise.backends.portable import Tensor
from rowwise.families.architecture import STATE, Architecture
from rowwise_tasks.training.model.stacks import Stack, reader_of
from rowwise_tasks.training.step.items import outputs_of

Dense = Mapping[str, Tensor]
"""The dense variables or their values, by logical name."""


class Objective:
    """A model's forward pass and loss, as functions of the rows that a batch looked up.

    In its methods, `looked_up` has a (batch, features, width) tensor for each stack, and `presence`
    has the same lookup in tables of ones, if the model needs masks. `is_large` says that a batch is
    large enough for a family to avoid concatenating its inputs.
    """

    def __init__(
        self, architecture: Architecture, stacks: Sequence[Stack], is_large: bool = False
    ) -> None:
        self.architecture, self._stacks, self._is_large = architecture, stacks, is_large
        self.readers = [reader_of(stack, architecture) for stack in stacks]
        self.l2 = architecture.family.embedding_l2

    def scores(
        self,
        dense: Dense,
        looked_up: Sequence[Tensor],
        numeric: Tensor,
        presence: Sequence[Tensor] = (),
    ) -> Tensor:
        """Return each example's score."""
        inputs = self._inputs(looked_up, numeric, presence)
        return ops.cast(self.architecture.score(ops, dense, **inputs), "float32")

    def losses(
        self,
        dense: Dense,
        looked_up: Sequence[Tensor],
        examples: Sequence[Tensor],
        presence: Sequence[Tensor] = (),
        dtype: str = "float32",
    ) -> tuple[Tensor, Tensor]:
        """Return each example's loss without the L2 term, and a term for the batch as a whole.

        That term is the model's penalty. It also gives each state variable a gradient: its old
        value less its new one. `examples` is `Batch.by_example`. The model computes in `dtype`.
        """
        numeric, labels, loss_weights, key = examples
        fixed = {path: ops.stop_gradient(x) for path, x in dense.items() if path.startswith(STATE)}
        floats = {**dense, **fixed}, list(looked_up), numeric
        if dtype != "float32":
            floats = tree.map_structure(lambda x: ops.cast(x, dtype), floats)
        inputs = self._inputs(floats[1], floats[2], presence)
        scores, penalty, state = outputs_of(self.architecture, floats[0], inputs | {"key": key})
        for_batch = ops.cast(penalty, "float32")
        for path, new in state.items():
            change = ops.stop_gradient(fixed[path] - ops.cast(new, "float32"))
            for_batch += ops.sum((dense[path] - fixed[path]) * change)
        return self.architecture.task.losses(ops, scores, labels, loss_weights > 0), for_batch

    def penalized(self, looked_up: Sequence[Tensor]) -> list[Tensor]:
        """Select the stacks that the L2 penalty applies to.

        Retrieval exempts the biases, since there a bias is the log of an item's share, and far from
        0.
        """
        exempt = "bias" if self.architecture.task.ranks_items else None
        return [x for x, stack in zip(looked_up, self._stacks, strict=True) if stack.part != exempt]

    def _inputs(
        self, looked_up: Sequence[Tensor], numeric: Tensor, presence: Sequence[Tensor]
    ) -> dict[str, Any]:
        parts: dict[str, list[tuple[tuple[int, ...], Tensor]]] = {}
        for index, (stack, reader) in enumerate(zip(self._stacks, self.readers, strict=True)):
            parts.setdefault(stack.part, []).append((reader.features, looked_up[index]))
            if presence and stack.part == "embeddings":
                parts.setdefault("presence", []).append((reader.features, presence[index]))
        joined = {part: _side_by_side(x) for part, x in parts.items()}
        return joined | {"numeric": numeric, "is_costly_to_join": self._is_large}


def _side_by_side(stacks: Sequence[tuple[tuple[int, ...], Tensor]]) -> Tensor:
    """Join the stacks' (batch, features, width) tensors into one matrix, in feature order."""
    if len(stacks) == 1:
        # The usual case. XLA would not see that splitting and joining it changes nothing.
        ((_, x),) = stacks
        return ops.reshape(x, (x.shape[0], -1))
    by_feature: dict[int, Tensor] = {}
    for features, x in stacks:
        by_feature |= zip(features, ops.unstack(x, axis=1), strict=True)
    return ops.concatenate([by_feature[index] for index in sorted(by_feature)], axis=1)
