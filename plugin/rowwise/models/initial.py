"""A model's first weights. Each variable's depend on the seed and its logical name alone."""

import hashlib

import numpy as np

from rowwise.models.numbers import Array, Scale
from rowwise.models.vocabulary import UNKNOWN_ROW
from rowwise.settings.models import Architecture

_BLOCK = 1 << 20


def initial_value(
    architecture: Architecture, label: Scale, seed: int, path: str, out: Array | None = None
) -> Array:
    """Given `out`, it fills that, so that a table is never held twice."""
    shape = architecture.shapes()[path] if out is None else out.shape
    rng = np.random.default_rng([seed, *hashlib.sha256(path.encode()).digest()])
    value = np.empty(shape, np.float32) if out is None else out
    is_table = path.startswith("tables/")
    if is_table and path.endswith("/embeddings"):
        _fill_truncated_normal(value.reshape(-1), rng)
        value *= architecture.family.table_stddev(shape[1])
        # Training may never touch it, and an unseen id must not be scored by noise.
        value[UNKNOWN_ROW] = 0
    elif is_table:
        value[:] = 0
    elif path == "dense/output/bias":
        value[...] = label.trivial_score(architecture.task == "binary")
    else:
        value[...] = architecture.family.first_value(path.removeprefix("dense/"), shape, rng)
    return value


def _fill_truncated_normal(values: Array, rng: np.random.Generator) -> None:
    for start in range(0, values.size, _BLOCK):
        block = values[start : start + _BLOCK]
        rng.standard_normal(dtype=np.float32, out=block)
        far = np.flatnonzero(np.abs(block) > 2)
        while far.size:
            block[far] = rng.standard_normal(far.size, np.float32)
            far = far[np.abs(block[far]) > 2]
