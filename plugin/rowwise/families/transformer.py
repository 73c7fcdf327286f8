"""Next-item prediction by causal self-attention over the history (Kang and McAuley 2018)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np

from rowwise.families import layers as dense
from rowwise.families.base import Inputs, Side, Tensor, Tower, Weights
from rowwise.settings.checks import Decay, whole
from rowwise.settings.optimizers import Shape

_MASKED_LOGIT = -1e4
_STDDEV = 0.02


@dataclass(frozen=True, kw_only=True)
class Transformer(dense.DeepFamily):
    """A transformer that turns a user's history into a vector, which scores the next item.

    An item's vector is its id's row plus its features' rows, both in the history and as a
    candidate. As in HSTU (Zhai et al. 2024), attention has a learned bias for each distance between
    two items, in place of an embedding for each position.
    """

    needs_sides: ClassVar[bool] = True
    needs_masks: ClassVar[bool] = True
    needs_history: ClassVar[bool] = True
    is_sequential: ClassVar[bool] = True

    layers: Annotated[int, whole(1, 100)] = 2
    """The number of blocks of attention and a feed-forward layer."""
    heads: Annotated[int, whole(1, 100)] = 2
    """The number of attention heads. It must divide the items' `embedding_dim`."""
    dropout: Decay = 0.3
    """The share of the items' vectors, and of each block's outputs, that a step sets to zero."""

    def variables(self, widths: Sequence[int], numeric: int) -> dict[str, Shape]:
        return {}

    def tower_variables(self, widths: Sequence[int], sides: Sequence[Side]) -> dict[str, Shape]:
        history, item = sides
        width, *of_features = (widths[index] for index in item.features)
        if width % self.heads:
            raise ValueError(f"heads must divide the items' embedding_dim, which is {width}.")
        shapes: dict[str, Shape] = {"input/start": (width,)} | _norm("input", width)
        if others := sum(x for x in of_features if x != width) + len(item.numeric):
            shapes["item_features/kernel"] = others, width
        for block in self._blocks:
            shapes |= dense.shapes(width, {f"{block}/attention": 3 * width})
            shapes[f"{block}/attention/distance_bias"] = self.heads, len(history.features)
            shapes |= dense.shapes(width, {f"{block}/mix": width}) | _norm(f"{block}/mix", width)
            shapes |= dense.shapes(width, {f"{block}/up": 2 * width, f"{block}/down": width})
            shapes |= _norm(f"{block}/down", width)
        return shapes

    def tower(self, ops: Any, weights: Weights, inputs: Inputs, side: Side) -> Tower:
        if side.name == "user":
            vectors = self.sequence(ops, weights, inputs)[:, 0]
            return Tower(vectors, ops.zeros_like(vectors[:, :1]))
        ends = np.cumsum(inputs.widths).tolist()
        vectors, *features = (
            inputs.embeddings[:, b - a : b] for a, b in zip(inputs.widths, ends, strict=True)
        )
        others = [x for x in features if x.shape[1] != vectors.shape[1]]
        vectors = sum((x for x in features if x.shape[1] == vectors.shape[1]), vectors)
        if "item_features/kernel" in weights:
            x = ops.concatenate([*others, inputs.numeric], axis=1)
            vectors += ops.matmul(x, weights["item_features/kernel"])
        return Tower(vectors, ops.zeros_like(vectors[:, :1]))

    def sequence(self, ops: Any, weights: Weights, inputs: Inputs) -> Tensor:
        length, width = len(inputs.widths), inputs.widths[0]
        is_present, dropout = ops.not_equal(inputs.presence, 0), self.dropping(ops, inputs)
        x = ops.reshape(inputs.embeddings, (-1, length, width))
        # The position just before the oldest item predicts for a user with no history.
        x = ops.where(is_present[:, :, None], x, weights["input/start"])
        x = dropout(_normalized(ops, weights, "input", x), "input")
        for block in self._blocks:
            attended = self._attention(ops, weights, f"{block}/attention", x, is_present)
            mixed = dense.apply(ops, weights, [name := f"{block}/mix"], attended)
            x = _normalized(ops, weights, name, x + dropout(mixed, name))
            fed = dense.apply(ops, weights, [f"{block}/up", name := f"{block}/down"], x)
            x = _normalized(ops, weights, name, x + dropout(fed, name))
        return x

    def table_stddev(self, width: int) -> float:
        return _STDDEV

    def first_value(self, name: str, shape: Shape, rng: np.random.Generator) -> Any:
        if name.endswith("/distance_bias"):  # The heads start with longer and shorter memories.
            return -np.outer(np.linspace(1, 0, shape[0], False), np.log1p(np.arange(shape[1])))
        if name.endswith(("/kernel", "/start")):
            return rng.normal(0, _STDDEV, shape)
        return int(name.endswith("/scale"))

    @property
    def _blocks(self) -> list[str]:
        return [f"block_{index}" for index in range(self.layers)]

    def _attention(
        self, ops: Any, weights: Weights, name: str, x: Tensor, is_present: Tensor
    ) -> Tensor:
        """Let each position attend to itself and to the earlier items, which come after it."""
        length, width = x.shape[1:]
        shape = -1, length, 3, self.heads, width // self.heads
        projected = ops.reshape(dense.apply(ops, weights, [name], x), shape)
        queries, keys, values = ops.unstack(ops.transpose(projected, (2, 0, 3, 1, 4)), 3)
        distances = np.arange(length, dtype=np.int32) - np.arange(length, dtype=np.int32)[:, None]
        logits = ops.matmul(queries, ops.swapaxes(keys, 2, 3)) * shape[-1] ** -0.5
        logits += ops.take(weights[f"{name}/distance_bias"], np.abs(distances), axis=1)
        is_earlier = ops.logical_and(is_present[:, None, None], distances > 0)
        logits = ops.where(ops.logical_or(is_earlier, distances == 0), logits, _MASKED_LOGIT)
        attended = ops.matmul(ops.softmax(logits), values)
        return ops.reshape(ops.swapaxes(attended, 1, 2), (-1, length, width))


def _norm(name: str, width: int) -> dict[str, Shape]:
    return {f"{name}_norm/scale": (width,), f"{name}_norm/bias": (width,)}


def _normalized(ops: Any, weights: Weights, name: str, x: Tensor) -> Tensor:
    """Apply layer normalization. Its statistics are float32 at any precision."""
    centred = ops.cast(x, "float32")
    centred -= ops.mean(centred, -1, keepdims=True)
    unit = centred * ops.rsqrt(ops.mean(ops.square(centred), -1, keepdims=True) + 1e-8)
    return ops.cast(unit, x.dtype) * weights[f"{name}_norm/scale"] + weights[f"{name}_norm/bias"]
