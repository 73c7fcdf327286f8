"""The order of the training rows, and which rows are held out.

Both come from a hash of the seed and a row's number. There is no random state to save, and no
dependence on a library's generator. Stored checkpoints rely on every constant here.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]

# An epoch shuffles the blocks, then the rows within each window of blocks. Reads stay local,
# memory stays bounded, and a window still draws on all parts of a sorted file.
BLOCK_ROWS = 256
_WINDOW_BLOCKS = 1024
_WINDOW_ROWS = BLOCK_ROWS * _WINDOW_BLOCKS
SPLIT_ROWS = 65536

_BLOCKS, _ROWS, _SPLIT, _NOISE, _SAMPLE = range(5)


@dataclass(frozen=True)
class RowOrder:
    """The shuffled order of the training rows, in which any step's batch can be computed alone."""

    rows: int
    batch_size: int
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        """The number of batches in an epoch, including a short last one."""
        return -(-self.rows // self.batch_size)

    def batch(self, step: int) -> Rows:
        """Return the rows of a step, counted from 0 across epochs. A last batch may be short."""
        epoch, index = divmod(step, self.steps_per_epoch)
        return self._rows(epoch, index * self.batch_size, (index + 1) * self.batch_size)

    def stretch(self, step: int) -> Rows:
        """Return the rows of a step, then those of later steps that begin in the same window."""
        epoch, index = divmod(step, self.steps_per_epoch)
        start = index * self.batch_size
        window_end = (start // _WINDOW_ROWS + 1) * _WINDOW_ROWS
        return self._rows(epoch, start, window_end + -window_end % self.batch_size)

    def keys(self, step: int, steps: int, batch_size: int) -> NDArray[np.int32]:
        """Return a random key for each example of some steps, as a (steps, batch_size) array."""
        hashes = _hashes(step * batch_size, (step + steps) * batch_size, self.seed, _NOISE)
        return (hashes >> np.uint64(33)).astype(np.int32).reshape(steps, batch_size)

    def _rows(self, epoch: int, start: int, stop: int) -> Rows:
        parts, stop = [], min(stop, self.rows)
        for first in range(start // _WINDOW_ROWS * _WINDOW_ROWS, stop, _WINDOW_ROWS):
            rows = _window(self.rows, self.seed, epoch, first // _WINDOW_ROWS)
            parts.append(rows[max(start - first, 0) : stop - first])
        return np.concatenate(parts)


def held_out(seed: int, fraction: float, start: int, stop: int) -> NDArray[np.bool_]:
    """Return a mask of the validation rows in one slice of `SPLIT_ROWS` rows.

    The counts are rounded so that those of all slices add up to fraction × rows.
    """
    count = round(stop * fraction) - round(start * fraction)
    mask = np.zeros(stop - start, bool)
    mask[_permutation(stop - start, seed, _SPLIT, start)[:count]] = True
    return mask


def sampled(seed: int, rate: float, start: int, stop: int) -> NDArray[np.bool_]:
    """Return a mask that chooses each of these rows independently, with a probability of `rate`."""
    return _hashes(start, stop, seed, _SAMPLE) < rate * 2.0**64


def draws(keys: NDArray[np.int32], count: int, below: int) -> Rows:
    """Return `count` uniform numbers from 0 to `below` - 1 for each key."""
    inputs = keys.astype(np.uint64)[:, None] << np.uint64(32) | np.arange(count, dtype=np.uint64)
    return (_mix(inputs) % np.uint64(below)).astype(np.int64)


@lru_cache(maxsize=2)
def _window(rows: int, seed: int, epoch: int, window: int) -> Rows:
    blocks = _blocks(rows, seed, epoch)[window * _WINDOW_BLOCKS : (window + 1) * _WINDOW_BLOCKS]
    members = (blocks[:, None] * BLOCK_ROWS + np.arange(BLOCK_ROWS)).ravel()
    members = members[members < rows]
    return members[_permutation(len(members), seed, _ROWS, epoch, window)]


@lru_cache(maxsize=1)
def _blocks(rows: int, seed: int, epoch: int) -> Rows:
    # A short last block stays last, so that every other window has the same length.
    whole = rows // BLOCK_ROWS
    return np.append(_permutation(whole, seed, _BLOCKS, epoch), whole)


def _permutation(size: int, *keys: int) -> Rows:
    # The mix is one to one, so there are no ties, and any sort gives the same order.
    return np.argsort(_hashes(0, size, *keys))


def _hashes(start: int, stop: int, *keys: int) -> NDArray[np.uint64]:
    """Hash each number of a range together with some keys."""
    state = np.zeros(1, np.uint64)
    for key in keys:
        state = _mix(state ^ np.uint64(key))
    return _mix(np.arange(start, stop, dtype=np.uint64) + state[0])


def _mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Hash each value with SplitMix64."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)
