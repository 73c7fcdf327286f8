"""Computes retrieval metrics, by comparing each user's best items with their held-out items."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise.arrays import Array
from rowwise.encoding.encoded_rows import EncodedRows
from rowwise.encoding.encoder import Encoder, KnownIds
from rowwise.families.architecture import UNKNOWN_ROW
from rowwise.families.signature import HISTORY
from rowwise.families.tasks import RETRIEVAL
from rowwise.inference.catalog import Catalog
from rowwise.inference.ranking import Ranker, positions_of
from rowwise.inference.scorer import Scorer
from rowwise_tasks.data import ids
from rowwise_tasks.data.encoded_columns import raw_column, user_ids
from rowwise_tasks.data.example_file import ExampleFile
from rowwise_tasks.data.parsed import Parsed
from rowwise_tasks.errors import Refusal
from rowwise_tasks.training.evaluation.top_k import TopK
from rowwise_tasks.training.runtime_api.base import Devices


class HeldOutLists:
    """The users of a held-out split, each with the items they chose and those already seen."""

    def __init__(
        self,
        rows: Parsed,
        examples: ExampleFile,
        encoder: Encoder,
        catalog: Catalog,
        devices: Devices,
        k: int,
    ) -> None:
        assert encoder.roles and encoder.roles.user
        self._k, self._length = k, max(RETRIEVAL.list_lengths(k))
        self._top_k = None if devices.is_host else TopK(devices, self._length)
        user, self._column = encoder.roles.user, encoder.roles.item
        self._items, histories = catalog.items[self._column], catalog.histories[self._column]
        users = _numbered(histories.users, user_ids(rows, user, encoder))
        items = _numbered(encoder.known_in(self._column), raw_column(rows, self._column, encoder))
        is_used = (users != UNKNOWN_ROW) & (items != UNKNOWN_ROW)
        if "weight" in rows.schema.names:
            is_used &= np.concatenate(list(rows.numbers("weight"))) > 0
        if not is_used.any():
            raise Refusal(
                f"No held-out row has both a {user!r} and a {self._column!r}. Check those columns "
                "in the validation and test data."
            )
        # With histories each row is a query of its own, as it may have seen the user's others.
        queries = np.arange(len(users)) if encoder.history else users
        distinct, firsts = np.unique(queries[is_used], return_index=True)
        pairs = np.unique(queries[is_used] << 32 | items[is_used])
        relevant = np.split(pairs.astype(np.int32), np.searchsorted(pairs, distinct[1:] << 32))
        in_file = np.argsort(firsts)
        self.first_rows = np.flatnonzero(is_used)[firsts[in_file]]
        """Each query's first held-out row, which gives its other features and its segments."""
        self._queries = EncodedRows(*examples.pick(self.first_rows))
        self._relevant = [relevant[index] for index in in_file]
        known = np.where(users < histories.users.rows, users, UNKNOWN_ROW)
        self._seen = [histories.at(row) for row in known[self.first_rows].tolist()]
        if encoder.history:
            own = self._queries.bags.take(
                np.arange(len(firsts)), encoder.positions_of([HISTORY])[0]
            )
            each = np.split(own.ids, np.cumsum(own.lengths.sum(axis=1))[:-1])
            self._seen = list(map(np.append, self._seen, each))
        is_new = np.append(self._items.is_new, False)
        self._new = (
            [x[is_new[np.minimum(x, len(is_new) - 1)]] for x in self._relevant]
            if is_new.any()
            else []
        )

    @property
    def share_seen_before(self) -> float:
        """The fraction of held-out pairs that are in the training rows too.

        Lists leave those out, so they count as misses.
        """
        again = sum(
            len(set(x.tolist()) & set(y.tolist()))
            for x, y in zip(self._relevant, self._seen, strict=True)
        )
        return again / sum(map(len, self._relevant))

    def lists(self, model: Scorer) -> list[Array]:
        """Return each user's best items by the model."""
        ranker = Ranker(model, self._column, self._items)
        if self._top_k and len(ranker.rows):
            users, items = ranker.towers(self._queries)
            seen = [positions_of(rows, ranker.rows) for rows in self._seen]
            ranked = self._top_k(users.vectors, items, seen)
        else:
            ranked = (
                positions for positions, _ in ranker.rank(self._queries, self._length, self._seen)
            )
        return [ranker.rows[positions] for positions in ranked]

    def most_popular(self) -> list[Array]:
        """Return, for each user, the most popular items that they have not seen."""
        counts = self._items.counts[1:]
        popular = 1 + np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        heads = (popular[: self._length + len(seen)] for seen in self._seen)
        pairs = zip(heads, self._seen, strict=True)
        return [x[~np.isin(x, seen)][: self._length] for x, seen in pairs]

    def metrics(self, lists: Sequence[Array], is_in: Array | None = None) -> dict[str, float]:
        """Return the recall and NDCG of the users' lists: of all, or of those in a mask."""
        users = range(len(lists)) if is_in is None else np.flatnonzero(is_in).tolist()
        listed, relevant = ([each[user] for user in users] for each in (lists, self._relevant))
        metrics = RETRIEVAL.list_metrics(listed, relevant, self._k)
        if with_new := [user for user in users if self._new and len(self._new[user])]:
            listed, relevant = ([each[user] for user in with_new] for each in (lists, self._new))
            metrics |= of_new_items(RETRIEVAL.list_metrics(listed, relevant, self._k))
        return metrics


def of_new_items(metrics: Mapping[str, float]) -> dict[str, float]:
    """Name some metrics as those of the items that no training row has."""
    return {f"new_items/{name}": value for name, value in metrics.items()}


def _numbered(known: KnownIds, pieces: Iterator[pa.Array]) -> Array:
    """Return each id's row.

    An unknown id gets a number of its own past the last row, and a blank gets 0.
    """
    texts = pa.chunked_array(list(pieces), pa.string())
    rows = ids.rows_in(known, texts, respell=True).astype(np.int64)
    unknown = np.flatnonzero((rows == UNKNOWN_ROW) & pc.not_equal(texts, "").to_numpy())
    codes = texts.take(unknown).combine_chunks().dictionary_encode().indices
    rows[unknown] = known.rows + codes.to_numpy()
    return rows
