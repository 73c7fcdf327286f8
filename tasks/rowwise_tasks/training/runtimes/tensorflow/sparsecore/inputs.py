"""A batch's ids as `DistributedEmbedding` takes them: for each stack, one feature of many bags."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rowwise.backends.portable import Tensor
from rowwise.embedding.lookups import Reader
from rowwise.models.bags import spans
from rowwise.models.numbers import Array
from rowwise_tasks.data.batches import Bags, Batch
from rowwise_tasks.training.reads import reads_of
from rowwise_tasks.training.runtimes.tensorflow.replicas import divided


class StackIds(NamedTuple):
    """A batch's bags of one stack, end to end, example by example."""

    rows: Array
    weights: Array
    lengths: Array


def ids_of(batch: Batch, reader: Reader, cores: int) -> StackIds:
    """Padded to a number of examples that the cores divide.

    The padding takes the real examples in turn, so it looks up no other row.
    """
    reads, size = reads_of(batch.ids, reader), len(batch.labels)
    examples = np.arange(size + -size % cores) % batch.size
    bags = (examples[:, None] + size * np.arange(len(reader.features))).ravel()
    lengths = np.diff(reads.starts)[bags]
    places = spans(reads.starts[bags], lengths)
    return StackIds(reads.rows[places], reads.weights[places], lengths)


def arrange(
    steps: Sequence[tuple[Batch, list[StackIds]]], replicas: int, cores: int
) -> dict[str, Any]:
    """Some steps' inputs, as arrays whose first axes are the step and the replica."""
    batches, ids = zip(*steps, strict=True)
    examples = [
        np.stack([divided(np.concatenate(divided(x, cores)), replicas) for x in each])
        for each in zip(*((b.numeric, b.labels, b.shares) for b in batches), strict=True)
    ]
    arranged = _ragged if isinstance(batches[0].ids, Bags) else _single
    stacks = [arranged(each, replicas) for each in zip(*ids, strict=True)]
    return {"examples": examples, "stacks": stacks}


def signature(inputs: dict[str, Any]) -> dict[str, Any]:
    """For any number of steps, and of ids in bags."""

    def spec_of(x: Array, name: str = "") -> Any:
        shape = (x.shape[1], None) if name in ("rows", "weights") else x.shape[1:]
        return tf.TensorSpec((None, *shape), x.dtype)

    stacks = [{name: spec_of(x, name) for name, x in stack.items()} for stack in inputs["stacks"]]
    return {"examples": list(map(spec_of, inputs["examples"])), "stacks": stacks}


def of_replica(inputs: dict[str, Any], step: Tensor, replica: int) -> tuple[Any, ...]:
    """In a graph: each stack's ids, their weights, the numeric inputs, labels and shares."""
    own = tf.nest.map_structure(lambda x: x[step, replica], inputs)

    def feature(stack: dict[str, Tensor], name: str) -> Tensor:
        if "single" in stack:
            return stack["single"] if name == "rows" else None
        ends = stack["ends"]
        return tf.RaggedTensor.from_row_splits(stack[name][: ends[-1]], ends, validate=False)

    ids, weights = (
        [feature(stack, name) for stack in own["stacks"]] for name in ("rows", "weights")
    )
    return ids, weights, *own["examples"]


def _single(steps: Sequence[StackIds], replicas: int) -> dict[str, Array]:
    return {"single": np.stack([each.rows.reshape(replicas, -1) for each in steps])}


def _ragged(steps: Sequence[StackIds], replicas: int) -> dict[str, Array]:
    lengths = np.stack([each.lengths.reshape(replicas, -1) for each in steps])
    ends = np.pad(np.cumsum(lengths, 2, np.int32), ((0, 0), (0, 0), (1, 0)))
    is_real = np.arange(ends.max()) < ends[:, :, -1:]
    rows, weights = np.zeros(is_real.shape, np.int32), np.zeros(is_real.shape, np.float32)
    rows[is_real] = np.concatenate([each.rows for each in steps])
    weights[is_real] = np.concatenate([each.weights for each in steps])
    return {"ends": ends, "rows": rows, "weights": weights}
