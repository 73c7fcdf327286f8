"""Retrieval's figures: each held-out user's list of ten, against the items that they went on to."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise.arrays import Array
from rowwise.encoding.encoded_rows import EncodedRows
from rowwise.encoding.encoder import Encoder, Known
from rowwise.families.architecture import UNKNOWN_ROW
from rowwise.families.metrics import LIST_LENGTH
from rowwise.families.tasks import RETRIEVAL
from rowwise.inference.catalog import Catalog
from rowwise.inference.ranking import Ranker, places_of
from rowwise.inference.scorer import Scorer
from rowwise_tasks.data import ids
from rowwise_tasks.data.cataloguing import user_ids
from rowwise_tasks.data.encoding import raw_column
from rowwise_tasks.data.example_file import ExampleFile
from rowwise_tasks.data.parsed import Parsed
from rowwise_tasks.errors import Refusal
from rowwise_tasks.training.evaluation.top_k import TopK
from rowwise_tasks.training.runtime_api.base import Devices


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
        self._label = encoder.label
        self._top_k = None if devices.is_host else TopK(devices, LIST_LENGTH)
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

    def metrics(self, model: Scorer) -> dict[str, float]:
        ranker = Ranker(model, self._column, self._items)
        if self._top_k and len(ranker.rows):
            users, items = ranker.towers(self._queries)
            seen = [places_of(rows, ranker.rows) for rows in self._seen]
            ranked = self._top_k(users.vectors, items, seen)
        else:
            ranked = (places for places, _ in ranker.rank(self._queries, LIST_LENGTH, self._seen))
        return self._metrics_of(ranker.rows[places] for places in ranked)

    def baseline(self) -> dict[str, float]:
        """Of listing the most popular items."""
        counts = self._items.counts[1:]
        popular = 1 + np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        heads = (popular[: LIST_LENGTH + len(seen)] for seen in self._seen)
        return self._metrics_of(
            x[~np.isin(x, seen)][:LIST_LENGTH] for x, seen in zip(heads, self._seen, strict=True)
        )

    def _metrics_of(self, lists: Iterable[Array]) -> dict[str, float]:
        return RETRIEVAL.metrics(lists, self._wanted, None, self._label)


def _numbered(known: Known, pieces: Iterator[pa.Array]) -> Array:
    """Each id's row or, if it is unknown, a number of its own past the rows. A blank has 0."""
    texts = pa.chunked_array(list(pieces), pa.string())
    rows = ids.rows_in(known, texts, respell=True).astype(np.int64)
    unknown = np.flatnonzero((rows == UNKNOWN_ROW) & pc.not_equal(texts, "").to_numpy())
    codes = texts.take(unknown).combine_chunks().dictionary_encode().indices
    rows[unknown] = known.rows + codes.to_numpy()
    return rows
