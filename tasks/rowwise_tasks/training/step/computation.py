"""The middle of a step: from a batch's distinct rows to their gradients. It reads no variable."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from keras import ops, tree

from rowwise.backends.portable import Tensor
from rowwise_tasks.training.runtime_api.active import runtime
from rowwise_tasks.training.runtime_api.base import Devices
from rowwise_tasks.training.step.lookups import AnyLookup, BagLookup
from rowwise_tasks.training.step.objective import Dense, Objective
from rowwise_tasks.training.step.sums import SegmentSum, fixed_point_sum

_LARGEST_SCALE = 1024


class Gradients(NamedTuple):
    """The gradients of one batch."""

    rows: list[Tensor]
    """For each stack, the summed gradient of each row of its lookup."""
    dense: list[Tensor]
    """The gradient of each dense variable."""


class Computation:
    """The loss, the gradients and the scores of a model, on any device of either runtime."""

    def __init__(
        self, objective: Objective, devices: Devices, precision: str = "float32", replicas: int = 1
    ) -> None:
        """Make the computation. The results of so many `replicas` of it will be summed."""
        self._replicas = replicas
        self.objective, self._split = objective, devices.split
        self._dtype = narrow_dtype(precision)
        self._sum: SegmentSum = ops.segment_sum if devices.scatters_in_order else fixed_point_sum

    def gradients(
        self,
        dense: Dense,
        rows: Sequence[Tensor],
        lookups: Sequence[AnyLookup],
        *examples: Tensor,
    ) -> tuple[Tensor, Gradients]:
        """Return the batch's loss, and its gradients.

        Args:
            dense: The dense variables' values, by logical name.
            rows: For each stack, the values of its lookup's distinct rows.
            lookups: For each stack, which of those rows each example reads.
            *examples: The arrays of `Batch.by_example`.
        """
        sources = _looked_up(rows, lookups), list(dense.values())

        def differentiate(dtype: str, scale: int = 1) -> tuple[Tensor, Any]:
            def loss_of(sources: Any) -> Tensor:
                looked_up, weights = sources[0], dict(zip(dense, sources[1], strict=True))
                return self._loss(weights, looked_up, lookups, examples, dtype)

            loss, scaled = runtime.value_and_grad(loss_of, sources, scale)
            return loss, tree.map_structure(lambda x: x if scale == 1 else x / scale, scaled)

        if self._dtype == "float16":
            # Under a mean loss, small gradients would vanish. A step that overflows is computed
            # again in float32. A dynamic scale would skip that step, and be more state to save.
            narrow = differentiate("float16", min(examples[0].shape[0], _LARGEST_SCALE))
            is_finite = ops.isfinite(reduce(ops.add, map(ops.sum, tree.flatten(narrow))))
            result = ops.cond(is_finite, lambda: narrow, lambda: differentiate("float32"))
        else:
            result = differentiate(self._dtype)
        loss, (each, dense_gradients) = result
        summed = [
            self._sum(ops.reshape(x, (-1, x.shape[-1])), ops.ravel(f.places), f.rows.shape[0])
            for x, f in zip(each, lookups, strict=True)
        ]
        return loss, Gradients(summed, dense_gradients)

    def scores(
        self, dense: Dense, rows: Sequence[Tensor], lookups: Sequence[AnyLookup], numeric: Tensor
    ) -> Tensor:
        """Return each example's score. Like a prediction, it is float32 at any precision."""
        size = numeric.shape[0]
        pooled, presence = (
            self._pooled(_looked_up(rows, lookups), lookups, size),
            self._presence(lookups, size),
        )
        return self.objective.scores(dense, pooled, self._split(numeric), presence)

    def _loss(
        self,
        dense: Dense,
        looked_up: Sequence[Tensor],
        lookups: Sequence[AnyLookup],
        examples: Sequence[Tensor],
        dtype: str,
    ) -> Tensor:
        (numeric, labels, loss_weights, key), objective = examples, self.objective
        pooled = self._pooled(looked_up, lookups, size := labels.shape[0])
        examples = self._split(numeric), labels, loss_weights, self._split(key)
        losses, for_batch = objective.losses(
            dense, pooled, examples, self._presence(lookups, size), dtype
        )
        if objective.l2:
            squares = self._pooled([x * x for x in looked_up], lookups, size, weighted=False)
            norms = [ops.sum(x, (1, 2)) for x in objective.penalized(squares)]
            losses += objective.l2 * reduce(ops.add, norms)
        return ops.sum(losses * loss_weights) + for_batch / self._replicas

    def _presence(self, lookups: Sequence[AnyLookup], size: int) -> list[Tensor]:
        if not self.objective.architecture.has_masks:
            return []
        return self._pooled([ops.ones((*x.places.shape, 1)) for x in lookups], lookups, size)

    def _pooled(
        self,
        looked_up: Sequence[Tensor],
        lookups: Sequence[AnyLookup],
        size: int,
        weighted: bool = True,
    ) -> list[Tensor]:
        """Sum each bag's rows, into a (batch, features, width) tensor for each stack.

        Single ids have that shape already.
        """
        pooled = []
        for x, lookup, reader in zip(looked_up, lookups, self.objective.readers, strict=True):
            if isinstance(lookup, BagLookup):
                features = len(reader.features)
                terms = x * lookup.weights[:, None] if weighted else x
                sums = self._sum(terms, lookup.bags, size * features + 1)
                x = ops.reshape(sums[:-1], (size, features, x.shape[1]))
            pooled.append(self._split(x))
        return pooled


def narrow_dtype(precision: str) -> str:
    """Return the type in which the model computes under a `training.precision`."""
    return precision.removeprefix("mixed_") if precision.startswith("mixed_") else "float32"


def _looked_up(rows: Sequence[Tensor], lookups: Sequence[AnyLookup]) -> list[Tensor]:
    return [ops.take(x, lookup.places, axis=0) for x, lookup in zip(rows, lookups, strict=True)]
