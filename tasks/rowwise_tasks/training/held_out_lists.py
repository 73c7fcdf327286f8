"""Retrieval's figures: each held-out user's list of ten, against the items that they went on to."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise.models.catalog import Catalog
from rowwise.models.encoded_rows import EncodedRows
from rowwise.models.encoder import Encoder, Known
from rowwise.models.numbers import Array
from rowwise.models.ranking import Ranker, places_of
from rowwise.models.scorer import Scorer
from rowwise.models.vocabulary import UNKNOWN_ROW
from rowwise_tasks.data import ids
from rowwise_tasks.data.cataloguing import user_ids
from rowwise_tasks.data.encoding import raw_column
from rowwise_tasks.data.example_file import ExampleFile
from rowwise_tasks.data.parsed import Parsed
from rowwise_tasks.errors import Refusal
from rowwise_tasks.training.runtimes.base import Devices
from rowwise_tasks.training.top_k import TopK

_K = 10
_GAINS = 1 / np.log2(np.arange(_K) + 2)
_IDEAL = np.cumsum(_GAINS)


class HeldOutLists:
    def __init__(
        self,
        rows: Parsed,
        examples: ExampleFile,
        encoder: Encoder,
        catalog: Catalog,
        devices: Devices,
    ) -> None:
        assert encoder.roles and encoder.roles.user
        self._top_k = None if devices.is_host else TopK(devices, _K)
        user, self._column = encoder.roles.user, encoder.roles.item
        self._items, histories = catalog.items[self._column], catalog.histories[self._column]
        users = _numbered(histories.users, user_ids(rows, user, encoder))
        items = _numbered(encoder.known_in(self._column), raw_column(rows, self._column, encoder))
        counts = (users != UNKNOWN_ROW) & (items != UNKNOWN_ROW)
        if "weight" in rows.schema.names:
            counts &= np.concatenate(list(rows.numbers("weight"))) > 0
        if not counts.any():
            raise Refusal(f"No held-out row has both a {user!r} and a {self._column!r}.")
        distinct, firsts = np.unique(users[counts], return_index=True)
        pairs = np.unique(users[counts] << 32 | items[counts])
        wanted = np.split(pairs.astype(np.int32), np.searchsorted(pairs, distinct[1:] << 32))
        in_file = np.argsort(firsts)
        # A user's other features are those of their first held-out row.
        self._queries = EncodedRows(*examples.pick(np.flatnonzero(counts)[firsts[in_file]]))
        self._wanted = [wanted[index] for index in in_file]
        known = np.where(distinct < histories.users.rows, distinct, UNKNOWN_ROW)
        self._seen = [histories.at(row) for row in known[in_file].tolist()]

    @property
    def share_seen_before(self) -> float:
        """Of the held-out pairs. No list has them, so they count as misses."""
        again = sum(
            len(set(x.tolist()) & set(y.tolist()))
            for x, y in zip(self._wanted, self._seen, strict=True)
        )
        return again / sum(map(len, self._wanted))

    def figures(self, model: Scorer) -> dict[str, float]:
        ranker = Ranker(model, self._column, self._items)
        if self._top_k and len(ranker.rows):
            users, items = ranker.towers(self._queries)
            seen = [places_of(rows, ranker.rows) for rows in self._seen]
            ranked = self._top_k(users.vectors, items, seen)
        else:
            ranked = (places for places, _ in ranker.rank(self._queries, _K, self._seen))
        return self._means(ranker.rows[places] for places in ranked)

    def baseline(self) -> dict[str, float]:
        """Of listing the most popular items."""
        counts = self._items.counts[1:]
        popular = 1 + np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        heads = (popular[: _K + len(seen)] for seen in self._seen)
        return self._means(
            x[~np.isin(x, seen)][:_K] for x, seen in zip(heads, self._seen, strict=True)
        )

    def _means(self, lists: Iterable[Array]) -> dict[str, float]:
        recall = ndcg = 0.0
        for listed, wanted in zip(lists, self._wanted, strict=True):
            hits = np.flatnonzero((listed[:, None] == wanted).any(axis=1))
            recall += len(hits) / len(wanted)
            ndcg += float(_GAINS[hits].sum() / _IDEAL[min(_K, len(wanted)) - 1])
        users = len(self._wanted)
        return {f"recall_at_{_K}": recall / users, f"ndcg_at_{_K}": ndcg / users}


def _numbered(known: Known, pieces: Iterator[pa.Array]) -> Array:
    """Each id's row or, if it is unknown, a number of its own past the rows. A blank has 0."""
    texts = pa.chunked_array(list(pieces), pa.string())
    rows = ids.rows_in(known, texts, respell=True).astype(np.int64)
    unknown = np.flatnonzero((rows == UNKNOWN_ROW) & pc.not_equal(texts, "").to_numpy())
    codes = texts.take(unknown).combine_chunks().dictionary_encode().indices
    rows[unknown] = known.rows + codes.to_numpy()
    return rows
