"""Deep interest network (Zhou et al. 2018): attention over the history, with the candidate."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from rowwise.families import layers
from rowwise.families.base import Inputs, Tensor, Weights
from rowwise.families.signature import HISTORY, Signature
from rowwise.settings.optimizers import Shape


@dataclass(frozen=True, kw_only=True)
class Din(layers.DeepFamily):
    """An MLP over all inputs, in which the history is weighted by its relevance to the row's item.

    A small network gives each earlier item a weight. As in the paper the weights need not sum to 1,
    so that much interest in one thing counts for more.
    """

    has_heads: ClassVar[bool] = True
    needs_masks: ClassVar[bool] = True
    needs_history: ClassVar[bool] = True

    attention_units: layers.Units = (32,)
    """The width of each hidden layer of the network that weighs the history."""
    hidden_units: layers.Units = (64, 32)
    """The width of each hidden layer of the MLP."""

    def variables_for(self, signature: Signature) -> dict[str, Shape]:
        if (history := {x.name: x for x in signature.ids}.get(HISTORY)) is None:
            return {}  # Validation reports that.
        others = sum(signature.widths) - history.length * history.width + signature.numeric
        mlp = layers.named("hidden", self.hidden_units) | {"output": len(signature.labels)}
        attention = layers.shapes(3 * history.width, self._attention)
        return attention | layers.shapes(others + 2 * history.width, mlp)

    def score(self, ops: Any, weights: Weights, inputs: Inputs) -> Tensor:
        assert inputs.signature and inputs.signature.item
        columns = inputs.activations(ops)
        history, item = columns.pop(HISTORY), columns[inputs.signature.item]
        products = history * item[:, None]
        pairs = ops.concatenate([history, history - item[:, None], products], axis=2)
        # A product of two rows starts out as the relevance, and the network learns what to add.
        relevance = layers.apply(ops, weights, self._attention, pairs) + ops.sum(products, 2, True)
        is_present = ops.cast(inputs.masks(ops)[HISTORY], history.dtype)[:, :, None]
        interest = ops.sum(is_present * ops.sigmoid(relevance) * history, axis=1)
        flat = [ops.reshape(x, (-1, math.prod(x.shape[1:]))) for x in columns.values()]
        x = ops.concatenate([*flat, inputs.numeric, interest, interest * item], axis=1)
        mlp = layers.to_output(self.hidden_units)
        return layers.apply(ops, weights, mlp, x, self.dropping(ops, inputs))

    @property
    def _attention(self) -> dict[str, int]:
        return layers.named("attention", self.attention_units) | {"attention_output": 1}
