"""A batch's ids as `DistributedEmbedding` takes them: for each stack, one feature of many bags."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rowwise.arrays import Array
from rowwise.backends.portable import Tensor
from rowwise.encoding.bags import Bags
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.training.model.stacks import Reader
from rowwise_tasks.training.runtimes.tensorflow.replicas import divided
from rowwise_tasks.training.step.stack_ids import stack_bags


def ids_of(batch: Batch, reader: Reader, cores: int) -> Bags:
    """Return one stack's bags by example, padded to a number that the cores divide.

    The padding takes the real examples in turn, so it looks up no other row.
    """
    size = len(batch.labels)
    examples = np.arange(size + -size % cores) % batch.size
    bags = stack_bags(batch.ids, reader).transposed().take(examples)
    return bags._replace(lengths=bags.lengths.ravel())


def arrange(steps: Sequence[tuple[Batch, list[Bags]]], replicas: int, cores: int) -> dict[str, Any]:
    """Stack some steps' inputs into arrays whose first axes are the step and the replica."""
    batches, ids = zip(*steps, strict=True)
    examples = [
        np.stack([divided(np.concatenate(divided(x, cores)), replicas) for x in each])
        for each in zip(*(b.by_example for b in batches), strict=True)
    ]
    arranged = _ragged if isinstance(batches[0].ids, Bags) else _single
    stacks = [arranged(each, replicas) for each in zip(*ids, strict=True)]
    return {"examples": examples, "stacks": stacks}


def signature(inputs: dict[str, Any]) -> dict[str, Any]:
    """Return the `tf.TensorSpec`s of arranged inputs, for any number of steps and of ids."""

    def spec_of(x: Array, name: str = "") -> Any:
        shape = (x.shape[1], None) if name in ("rows", "weights") else x.shape[1:]
        return tf.TensorSpec((None, *shape), x.dtype)

    stacks = [{name: spec_of(x, name) for name, x in stack.items()} for stack in inputs["stacks"]]
    return {"examples": list(map(spec_of, inputs["examples"])), "stacks": stacks}


def of_replica(inputs: dict[str, Any], step: Tensor, replica: int) -> tuple[Any, ...]:
    """Select one replica's inputs for one step, within a graph.

    They are each stack's ids, their weights, and the arrays of `Batch.by_example`.
    """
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


def _single(steps: Sequence[Bags], replicas: int) -> dict[str, Array]:
    return {"single": np.stack([each.ids.reshape(replicas, -1) for each in steps])}


def _ragged(steps: Sequence[Bags], replicas: int) -> dict[str, Array]:
    lengths = np.stack([each.lengths.reshape(replicas, -1) for each in steps])
    ends = np.pad(np.cumsum(lengths, 2, np.int32), ((0, 0), (0, 0), (1, 0)))
    is_real = np.arange(ends.max()) < ends[:, :, -1:]
    rows, weights = np.zeros(is_real.shape, np.int32), np.zeros(is_real.shape, np.float32)
    rows[is_real] = np.concatenate([each.ids for each in steps])
    weights[is_real] = np.concatenate([each.weights for each in steps])
    return {"ends": ends, "rows": rows, "weights": weights}
