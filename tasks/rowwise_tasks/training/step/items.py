"""The part of a step's forward pass that handles several items a row, or hides items' ids."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from keras import ops

from rowwise.backends.portable import Tensor
from rowwise.families import noise
from rowwise.families.architecture import Architecture
from rowwise.families.base import Outputs, Tower, Weights
from rowwise.families.softmax import Contrast


def outputs_of(model: Architecture, dense: Weights, inputs: dict[str, Any]) -> Outputs:
    """Run a training step's forward pass on the inputs of `Architecture.lookups`."""
    if model.samples_items:
        return Outputs(_contrast(model, dense, inputs))
    if model.sampling.hidden_share:
        assert model.sides
        index = model.sides[1].features[0]
        for part, sizes in _sizes(model).items():
            span = slice(sum(sizes[:index]), sum(sizes[: index + 1]))
            inputs = inputs | {
                part: _hidden(model, inputs[part][:, None], span, inputs["key"])[:, 0]
            }
    return model.outputs(ops, dense, **inputs)


def _contrast(model: Architecture, dense: Weights, inputs: dict[str, Any]) -> Contrast:
    """Run the item's tower on all of each row's items at once, and then the user's."""
    assert model.sides
    item, key, count = model.sides[1], inputs["key"], 1 + model.sampling.uniform
    by_item = {"numeric": _by_item(model, inputs["numeric"], [1] * model.numeric, item.numeric, 0)}
    for part, sizes in _sizes(model).items():
        of_id = sizes[item.features[0]]
        x = _by_item(model, inputs[part], sizes, item.features, of_id)
        by_item[part] = _hidden(model, x, slice(of_id), key)
    size, slots, _ = by_item["embeddings"].shape
    flat = {part: ops.reshape(x, (size * slots, x.shape[2])) for part, x in by_item.items()}
    keys = ops.ravel(ops.bitwise_xor(key[:, None], ops.arange(slots, dtype="int32")))
    towers = [
        ops.reshape(x, (size, slots, -1)) for x in model.tower(ops, dense, item, key=keys, **flat)
    ]

    def items(positions: Sequence[int]) -> Tower:
        chosen = (ops.take(x, np.array(positions, np.int32), axis=1) for x in towers)
        return Tower(*(ops.reshape(x, (-1, x.shape[2])) for x in chosen))

    if length := model.described_history:
        vectors, presence = ops.reshape(towers[0][:, count:], (size, -1)), inputs["presence"]
        presence = presence[:, len(model.features) - length : len(model.features)]
        after = model.sequence(
            ops, dense, embeddings=vectors, numeric=None, presence=presence, key=key
        )
        queries = ops.reshape(after, (size * length, -1))
    else:
        queries = model.towers(ops, dense, **inputs)[0].vectors
    # The latest position is followed by the row's own item, and each other by a later one's.
    positives = items([0, *range(count, count + length - 1)])
    return Contrast(queries, positives, items(range(count)), model.sampling)


def _sizes(model: Architecture) -> dict[str, Sequence[int]]:
    """Return how many columns each id input takes, among the embeddings and any biases."""
    widths = {"embeddings": model.widths, "bias": (1,) * len(model.widths)}
    return {part: widths[part] for part in model.table_parts}


def _by_item(
    model: Architecture, x: Tensor, sizes: Sequence[int], own: Sequence[int], of_id: int
) -> Tensor:
    """Arrange a matrix of inputs as (batch, items, one item's columns).

    The items are the row's own, its uniform negatives, and those of a described history.

    Args:
        model: The model.
        x: The embeddings, the biases or the numbers.
        sizes: How many columns each of the model's own inputs takes.
        own: The positions of the item's inputs among those.
        of_id: How many columns the item's id takes.
    """
    starts, size, length = [0, *accumulate(sizes)], x.shape[0], model.described_history
    row = ops.concatenate([x[:, :0], *(x[:, starts[i] : starts[i + 1]] for i in own)], axis=1)
    end, width = starts[-1], row.shape[1]
    middle = end + length * (width - of_id)
    ids = ops.reshape(x[:, end - length * of_id : end], (size, length, of_id))
    features = ops.reshape(x[:, end:middle], (size, length, width - of_id))
    negatives = ops.reshape(x[:, middle:], (size, model.sampling.uniform, width))
    return ops.concatenate([row[:, None], negatives, ops.concatenate([ids, features], 2)], 1)


def _hidden(model: Architecture, x: Tensor, of_id: slice, key: Tensor) -> Tensor:
    """Zero the id's columns for some of (batch, items, columns), as they are for a new item."""
    if not (share := model.sampling.hidden_share):
        return x
    is_id = np.zeros(x.shape[2], bool)
    is_id[of_id] = True
    is_hidden = noise.uniform(ops, key, (x.shape[1], 1), "hidden ids") < share
    return ops.where(ops.logical_and(is_hidden, is_id), ops.zeros_like(x), x)
