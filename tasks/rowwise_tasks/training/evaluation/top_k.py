"""Finds each user's best items on a device, by matrix products and a top-k in large blocks."""

from collections.abc import Iterator, Sequence

import numpy as np
from keras import ops

from rowwise.arrays import Array
from rowwise.backends.portable import Tensor
from rowwise.families.base import Tower
from rowwise_tasks.training.runtime_api.base import Devices
from rowwise_tasks.training.runtime_api.padding import NO_ROW, padded, padded_size
from rowwise_tasks.validation.device_memory import RANKED_ITEMS, RANKED_USERS


class TopK:
    """Ranks items on a device, with the same lists as `rowwise.inference.ranking` gives.

    Of equal items, the earlier comes first. The items pass through in blocks, so that no device
    needs memory for all of them.
    """

    def __init__(self, devices: Devices, k: int) -> None:
        self._devices, self._k = devices, k
        self._best_in_block = devices.compile(self._best)

    def __call__(self, users: Array, items: Tower, seen: Sequence[Array]) -> Iterator[Array]:
        """Yield the positions of each user's best items, leaving out the positions in `seen`."""
        user_of_pair = np.repeat(np.arange(len(users)), [len(each) for each in seen])
        pairs = np.stack([user_of_pair, np.concatenate(seen)], axis=1)
        scores: Array = np.empty((len(users), 0), np.float32)
        positions: Array = np.empty((len(users), 0), np.int64)
        size = min(RANKED_ITEMS, len(items.vectors))
        for first in range(0, len(items.vectors), RANKED_ITEMS):
            block = slice(first, first + size)
            vectors = padded(items.vectors[block], size)
            offsets = padded(items.offsets[block, 0], size, -np.inf)
            within = pairs[(first <= pairs[:, 1]) & (pairs[:, 1] < block.stop)] - [0, first]
            best, at = self._for_all_users(users, self._devices.upload([vectors, offsets]), within)
            scores, positions = np.hstack([scores, best]), np.hstack([positions, first + at])
            kept = np.argsort(-scores, axis=1, kind="stable")[:, : self._k]
            scores, positions = (np.take_along_axis(x, kept, axis=1) for x in (scores, positions))
        return (at[score > -np.inf] for at, score in zip(positions, scores, strict=True))

    def _for_all_users(
        self, users: Array, items: Sequence[Tensor], seen: Array
    ) -> tuple[Array, Array]:
        """Return the scores and positions of every user's best items within one block."""
        size, results = min(RANKED_USERS, len(users)), []
        for first in range(0, len(users), size):
            low, high = np.searchsorted(seen[:, 0], (first, first + size))
            pairs = padded(seen[low:high] - [first, 0], padded_size(high - low), NO_ROW, np.int32)
            results.append(
                self._best_in_block(padded(users[first : first + size], size), *items, pairs)
            )
        scores, positions = (
            np.concatenate(each)[: len(users)] for each in zip(*results, strict=True)
        )
        return scores, positions

    def _best(
        self, users: Tensor, vectors: Tensor, offsets: Tensor, seen: Tensor
    ) -> tuple[Tensor, Tensor]:
        scores = ops.matmul(users, ops.transpose(vectors)) + offsets
        scores = ops.scatter_update(scores, seen, ops.full(seen.shape[:1], -np.inf), "min")
        best, positions = ops.top_k(scores, min(self._k, vectors.shape[0]))
        return best, positions
