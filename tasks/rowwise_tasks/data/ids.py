"""Builds vocabularies from columns of ids, and looks up the ids' rows in a table."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise.arrays import Array
from rowwise.encoding.encoder import KnownIds
from rowwise.encoding.numbering import Kind, Numbering, hashed
from rowwise.encoding.vocabulary import Vocabulary
from rowwise.families.architecture import UNKNOWN_ROW
from rowwise.inference.vectors import texts_of
from rowwise_tasks.data import cells
from rowwise_tasks.data.columns import id_texts

_FEWEST_TO_MERGE = 1 << 20
_ROWS_A_RUN = 1 << 18


def numbers_of(kind: Kind, size: int, ids: pa.Array) -> Array:
    """Return each id's integer value or hash bucket, or -1 for a blank."""
    if kind == "integer":
        if pa.types.is_dictionary(ids.type):
            return numbers_of(kind, size, ids.dictionary)[ids.indices]
        return cells.integers(ids, size).fill_null(-1).to_numpy()
    coded = ids.dictionary_encode()
    distinct = cells.normalized(coded.dictionary).to_pylist()
    return np.array([hashed(x, size) if x else -1 for x in distinct], np.int64)[coded.indices]


def vocabulary_of(pieces: Iterable[pa.Array], min_count: int = 1) -> Vocabulary:
    """Return the sorted vocabulary of the ids that occur at least `min_count` times.

    Counts are merged whenever they double, so memory grows with the distinct ids and not the rows.
    """
    parts, unmerged = [pa.schema({"id": pa.large_string(), "n": pa.int64()}).empty_table()], 0
    for ids in pieces:
        coded = ids.dictionary_encode()
        values, counts = (
            coded.dictionary,
            np.bincount(coded.indices, minlength=len(coded.dictionary)),
        )
        parts.append(pa.table({"id": values.cast(pa.large_string()), "n": counts}))
        if (unmerged := unmerged + len(values)) > max(len(parts[0]), _FEWEST_TO_MERGE):
            parts, unmerged = [_merged(parts)], 0
    counted = _merged(parts)
    kept = pc.and_(pc.greater_equal(counted["n"], min_count), pc.not_equal(counted["id"], ""))
    return _sorted(counted["id"].filter(kept).combine_chunks())


def grown(known: Vocabulary, new: Vocabulary) -> Vocabulary:
    """Return `known` extended by the ids of `new` that it has in no spelling."""
    texts = texts_of(new)
    is_new = (
        rows_in(known, pa.chunked_array([texts.cast(pa.string())]), respell=True) == UNKNOWN_ROW
    )
    return _sorted(pa.concat_arrays([texts_of(known), texts.filter(is_new)]))


def moved_rows(before: KnownIds, after: KnownIds) -> Array:
    """Return, for each row of a table, the row that its id has once the table has grown."""
    if isinstance(before, Numbering) or isinstance(after, Numbering):
        return np.arange(before.rows, dtype=np.int32)
    places = pc.index_in(texts_of(before), texts_of(after)).to_numpy()
    return np.append(UNKNOWN_ROW, places + 1).astype(np.int32)


def _sorted(texts: pa.Array) -> Vocabulary:
    known = texts.sort()
    if not len(known):
        return Vocabulary(np.empty(0, np.uint8), np.zeros(1, np.int64))
    _, offsets, text = known.buffers()
    ends = np.frombuffer(offsets, np.int64, len(known) + 1)
    return Vocabulary(np.frombuffer(text, np.uint8, ends[-1]), ends)


def _merged(parts: list[pa.Table]) -> pa.Table:
    joined = pa.concat_tables(parts)
    coded = joined["id"].combine_chunks().dictionary_encode()
    sums = np.bincount(coded.indices, joined["n"].to_numpy(), len(coded.dictionary))
    return pa.table({"id": coded.dictionary, "n": sums.astype(np.int64)})


def rows_by_piece(
    known: KnownIds, pieces: Iterable[pa.Array], respell: bool
) -> Iterator[tuple[pa.Array, Array]]:
    """Yield each piece of a parsed column together with the table rows of its ids."""
    # Each lookup builds a hash table of the vocabulary, so look up enough ids to pay for it.
    left, wanted = iter(pieces), 1 if isinstance(known, Numbering) else 2 * len(known) + 1
    while True:
        run, texts, text_count, row_count = [], [], 0, 0
        while text_count < wanted and row_count < max(wanted, _ROWS_A_RUN):
            if (piece := next(left, None)) is None:
                break
            run.append(piece)
            texts.append(id_texts(piece))
            text_count, row_count = text_count + len(texts[-1]), row_count + len(piece)
        if not run:
            return
        rows = rows_in(known, pa.chunked_array(texts), respell)
        each = np.split(rows, np.cumsum([len(x) for x in texts])[:-1])
        for piece, own in zip(run, each, strict=True):
            yield piece, own.take(piece.indices) if pa.types.is_dictionary(piece.type) else own


def rows_in(known: KnownIds, ids: pa.ChunkedArray, respell: bool) -> Array:
    """Return each id's row in its table, or the unknown row.

    With `respell`, an unknown id is tried in its other spellings, as it is in a request: 42 may
    match 42.0, and the reverse.
    """
    if isinstance(known, Numbering):
        numbers = numbers_of(known.kind, len(known.seen), ids.combine_chunks())
        return np.where((numbers >= 0) & known.seen[numbers], numbers + 1, 0).astype(np.int32)
    texts = texts_of(known)

    def look_up(wanted: pa.ChunkedArray) -> Array:
        rows = pc.add(pc.index_in(wanted.cast(pa.large_string()), texts), 1)
        return rows.fill_null(UNKNOWN_ROW).to_numpy().astype(np.int32)

    rows = look_up(ids)
    if respell and len(unknown := np.flatnonzero(rows == UNKNOWN_ROW)):
        given = ids.take(unknown).combine_chunks()
        for other in cells.other_spellings(given):
            rows[unknown] = np.where(rows[unknown], rows[unknown], look_up(other))
    return rows
