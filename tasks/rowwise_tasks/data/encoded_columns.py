"""Reads single columns of parsed rows, as their texts or as the model's inputs."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from rowwise.arrays import Array
from rowwise.encoding.bags import Bags
from rowwise.encoding.encoded_rows import EncodedRows
from rowwise.encoding.encoder import Encoder
from rowwise.encoding.numbering import Numbering
from rowwise.encoding.transforms import expanded
from rowwise_tasks.data import cells
from rowwise_tasks.data.columns import user_field
from rowwise_tasks.data.ids import rows_by_piece
from rowwise_tasks.data.parsed import Parsed


def raw_column(rows: Parsed, column: str, encoder: Encoder) -> Iterator[pa.Array]:
    """Yield a single-valued id column's texts in pieces, before they are looked up."""
    return (piece.dictionary_decode() for piece in _pieces(rows, column, encoder))


def _pieces(rows: Parsed, column: str, encoder: Encoder) -> Iterator[pa.Array]:
    return rows.column(user_field(encoder.features, column))


def encoded_column(
    rows: Parsed, column: str, encoder: Encoder, respell: bool, field: str | None = None
) -> Iterator[Any]:
    """Yield a column's table rows for each batch: an array or, if it is multi-valued, `Bags`.

    With `respell`, an unknown id is also tried in its other spellings. `field` names the column in
    rows that have only some of the model's.
    """
    pieces = rows.column(field) if field else _pieces(rows, column, encoder)
    how = encoder.multi.get(column)
    for bags, ids in rows_by_piece(encoder.known_in(column), pieces, respell):
        if how is None:
            yield ids
        else:
            yield how.arrange(ids, bags.flatten().field("weight").to_numpy(), np.diff(bags.offsets))


def counts_of(rows: Parsed, column: str, encoder: Encoder, respell: bool) -> Array:
    """Return how often each row of a column's table occurs in these rows."""
    counts = np.zeros(encoder.known_in(column).rows, np.int64)
    for ids in encoded_column(rows, column, encoder, respell):
        np.add.at(counts, ids, 1)
    return counts


def user_ids(
    rows: Parsed, column: str, encoder: Encoder, field: str | None = None
) -> Iterator[pa.Array]:
    """Yield a column's ids in pieces, spelled as in histories: integers have no leading zeros."""
    known = encoder.known_in(column) if column in encoder.features else None
    for coded in rows.column(field or user_field(encoder.features, column)):
        piece = coded.dictionary_decode()
        if isinstance(known, Numbering) and known.kind == "integer":
            piece = cells.integers(piece, len(known.seen)).cast(pa.string()).fill_null("")
        yield piece


def features_of(
    rows: Parsed, encoder: Encoder, names: Collection[str], wanted: Array, is_side_file: bool
) -> EncodedRows:
    """Return some columns' inputs for the `wanted` row numbers, in any order. -1 gives blanks.

    A side file has only those columns, so its fields are numbered among them.
    """

    def fields(kind: str, columns: Mapping[str, Any]) -> dict[str, str]:
        present = [column for column in columns if column in names or not is_side_file]
        return {x: f"{kind}_{index}" for index, x in enumerate(present) if x in names}

    (of_ids, of_numbers), everything = (
        encoder.positions_of(names),
        [*encoder.features, *encoder.numeric],
    )
    blank = EncodedRows(*encoder.encode([dict.fromkeys(encoder.columns_of(everything))]))
    bags, numeric = [blank.bags.take(np.zeros(1, int), of_ids)], [blank.numeric[:, of_numbers]]
    distinct, places = np.unique(np.append(-1, wanted), return_inverse=True)
    ids = [
        encoded_column(rows, x, encoder, True, field)
        for x, field in fields("id", encoder.features).items()
    ]
    numbers, start = fields("numeric", encoder.numeric), 0
    transforms = [encoder.numeric[column] for column in numbers]
    for batch in rows.batches(*numbers.values() or rows.schema.names[:1]):
        low, high = np.searchsorted(distinct, (start, start + len(batch)))
        own, start = distinct[low:high] - start, start + len(batch)
        none = Bags.of(np.empty((len(batch), 0), np.int32))
        bags.append(Bags.side_by_side([none, *map(next, ids)]).take(own))
        values = (batch[field].to_numpy(zero_copy_only=False)[own] for field in numbers.values())
        codes = [how.code(x) for how, x in zip(transforms, values, strict=True)]
        numeric.append(expanded(np.array(codes, "f").reshape(len(codes), len(own)).T, transforms))
    return EncodedRows(Bags.stacked(bags), np.concatenate(numeric)).take(places[1:])
