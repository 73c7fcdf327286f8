"""Adds to a retrieval batch its uniform negatives, its history's features and its targets."""

import numpy as np

from rowwise.arrays import Array, starts_of
from rowwise.encoding.bags import Bags
from rowwise.families.architecture import Architecture
from rowwise.families.softmax import MASKED_LOGIT, Targets
from rowwise.inference.catalog import Items
from rowwise_tasks.data import order
from rowwise_tasks.data.batches import Batch


class ItemSampler:
    """Widens each batch to the inputs of `Architecture.lookups`. It draws by the batch's keys."""

    def __init__(self, model: Architecture, items: Items, counts: Array) -> None:
        """Make the sampler. `counts` has how often each item is among this job's training rows."""
        assert model.sides
        self._model, self._item, self._features = model, model.sides[1].features[0], items.features
        # A new item is never a negative, which would only teach the model to avoid it.
        self._pool = np.flatnonzero(items.counts).astype(np.int32)
        self._shares = counts / counts.sum()

    def __call__(self, batch: Batch) -> Batch:
        assert batch.keys is not None
        own = batch.ids.transposed() if isinstance(batch.ids, Bags) else Bags.of(batch.ids)
        size, length = len(batch.keys), self._model.described_history
        # Padding gets the unknown row, whose features are blank.
        first_ids = np.append(own.ids, 0)[np.where(own.lengths, starts_of(own.lengths), -1)]
        history = first_ids[:, first_ids.shape[1] - length :]
        drawn = self._pool[order.draws(batch.keys, self._model.sampling.uniform, len(self._pool))]
        described, negatives = (
            self._features.take(history.ravel()),
            self._features.take(drawn.ravel()),
        )
        extras = described.bags, Bags.side_by_side([drawn.ravel(), negatives.bags])
        ids = Bags.side_by_side(
            [own, *(x._replace(lengths=_by_row(x.lengths, size)) for x in extras)]
        )
        numeric = [batch.numeric, *(_by_row(x.numeric, size) for x in (described, negatives))]
        counts = own.lengths[:, own.lengths.shape[1] - length :].sum(axis=1)
        targets = self._targets(first_ids[:, [self._item]], drawn, history, counts, batch.size)
        return batch._replace(
            ids=ids.transposed() if isinstance(batch.ids, Bags) else ids.ids.reshape(size, -1),
            numeric=np.hstack(numeric),
            labels=targets.packed(),
        )

    def _targets(
        self, items: Array, drawn: Array, history: Array, counts: Array, real: int
    ) -> Targets:
        """Return the targets of a batch, of whose rows the first `real` are not padding."""
        size, candidates = len(items), np.hstack([items, drawn])
        expected = real * self._shares[candidates] + drawn.size / len(self._pool)
        log_counts = np.log(expected)
        log_counts[real:, 0] = -MASKED_LOGIT
        following = np.hstack([items, history[:, :-1]])
        numbers = np.unique(np.hstack([candidates, following]), return_inverse=True)[1]
        candidates, following = np.split(numbers.reshape(size, -1), [candidates.shape[1]], axis=1)
        # The position just past a short history is the user's start, and has a target too.
        positions = np.flatnonzero(np.arange(following.shape[1]) <= counts[:real, None])
        queries = np.full(size * _columns_for(len(positions), size, following.shape[1]), -1)
        queries[: len(positions)] = positions
        packed = queries.reshape(size, -1)
        return Targets(log_counts, candidates, packed, following.ravel()[packed])


def _by_row(by_item: Array, size: int) -> Array:
    return by_item.reshape(size, by_item.size // size)


def _columns_for(positions: int, size: int, length: int) -> int:
    """Return how many columns hold the positions. Each count is compiled, so few are used."""
    step = -(-length // 8)
    return min(length, -(-positions // (size * step)) * step)
