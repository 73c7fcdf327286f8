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
    """Gives the lists of `rowwise.models.ranking`, in which the earlier of equal items is first.

    The items pass through in blocks, so that no device needs room for all of them.
    """

    def __init__(self, devices: Devices, k: int) -> None:
        self._devices, self._k = devices, k
        self._best_in_block = devices.compile(self._best)

    def __call__(self, users: Array, items: Tower, seen: Sequence[Array]) -> Iterator[Array]:
        """For each user's vector, the places of its best items but for the places in `seen`."""
        owners = np.repeat(np.arange(len(users)), [len(each) for each in seen])
        pairs = np.stack([owners, np.concatenate(seen)], axis=1)
        scores: Array = np.empty((len(users), 0), np.float32)
        places: Array = np.empty((len(users), 0), np.int64)
        size = min(RANKED_ITEMS, len(items.vectors))
        for first in range(0, len(items.vectors), RANKED_ITEMS):
            block = slice(first, first + size)
            vectors = padded(items.vectors[block], size)
            offsets = padded(items.offsets[block, 0], size, -np.inf)
            within = pairs[(first <= pairs[:, 1]) & (pairs[:, 1] < block.stop)] - [0, first]
            best, at = self._for_all_users(users, self._devices.upload([vectors, offsets]), within)
            scores, places = np.hstack([scores, best]), np.hstack([places, first + at])
            kept = np.argsort(-scores, axis=1, kind="stable")[:, : self._k]
            scores, places = (np.take_along_axis(x, kept, axis=1) for x in (scores, places))
        return (at[score > -np.inf] for at, score in zip(places, scores, strict=True))

    def _for_all_users(
        self, users: Array, items: Sequence[Tensor], seen: Array
    ) -> tuple[Array, Array]:
        size, results = min(RANKED_USERS, len(users)), []
        for first in range(0, len(users), size):
            low, high = np.searchsorted(seen[:, 0], (first, first + size))
            pairs = padded(seen[low:high] - [first, 0], padded_size(high - low), NO_ROW, np.int32)
            results.append(
                self._best_in_block(padded(users[first : first + size], size), *items, pairs)
            )
        scores, places = (np.concatenate(each)[: len(users)] for each in zip(*results, strict=True))
        return scores, places

    def _best(
        self, users: Tensor, vectors: Tensor, offsets: Tensor, seen: Tensor
    ) -> tuple[Tensor, Tensor]:
        scores = ops.matmul(users, ops.transpose(vectors)) + offsets
        scores = ops.scatter_update(scores, seen, ops.full(seen.shape[:1], -np.inf), "min")
        best, places = ops.top_k(scores, min(self._k, vectors.shape[0]))
        return best, places
