"""Joins the columns of `data.items` and `data.users` to a job's parsed rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise_tasks.data import ids
from rowwise_tasks.data.columns import Columns
from rowwise_tasks.data.parsed import Parsed
from rowwise_tasks.errors import Refusal


class SideTable:
    """A side file's parsed rows, in memory and by their ids."""

    def __init__(self, name: str, rows: Parsed, columns: Columns) -> None:
        """Load the rows of `data.<name>`, and refuse an id that is blank or repeated."""
        self._name, self.key = name, columns.user
        table = pa.Table.from_batches(rows.batches(), rows.schema)
        keys = pa.chunked_array([x.dictionary_decode() for x in table["user"].chunks], pa.string())
        if fault := key_fault(name, self.key, keys):
            raise Refusal(fault)
        self._known = ids.vocabulary_of(keys.chunks)
        # The place past the last row holds blanks, for an id that the file lacks.
        self._places = np.full(self._known.rows, len(rows))
        self._places[ids.rows_in(self._known, keys, respell=False)] = np.arange(len(rows))
        pairs = zip(columns.meanings, table.columns, strict=True)
        self._columns = {meaning: _with_blank(x) for meaning, x in pairs if meaning[0] != "user"}
        self._rows_lacking, self._example = 0, ""

    def joined(self, keys: pa.Array) -> dict[tuple[str, str | None], pa.Array]:
        """Return the file's columns for a parsed column of ids, by `Columns.meanings`."""
        ((_, rows),) = ids.rows_by_piece(self._known, [keys], respell=True)
        if len(lacking := np.flatnonzero(rows == 0)):
            self._rows_lacking += len(lacking)
            self._example = self._example or keys[int(lacking[0])].as_py()
        return {meaning: x.take(self._places[rows]) for meaning, x in self._columns.items()}

    def take_note(self, split: str) -> list[str]:
        """Return a warning if the file lacked any id since the last call."""
        count, example, self._rows_lacking, self._example = self._rows_lacking, self._example, 0, ""
        note = (
            f"data.{self._name} lacks the {self.key!r} of {count:,} of the rows of data.{split}, "
            f"such as {example[:100]!r}. Their features are blank."
        )
        return [note] * bool(count)


def key_fault(name: str, key: str | None, keys: pa.ChunkedArray) -> str | None:
    """Return why a side file's ids do not each name one row, or None if they do."""
    counted = pc.value_counts(keys)
    values, counts = counted.field("values"), counted.field("counts").to_numpy()
    if pc.any(pc.equal(values, "")).as_py():
        return f"data.{name} has a row whose {key!r} is blank. Fill it in, or remove the row."
    if len(repeated := np.flatnonzero(counts > 1)):
        first = int(repeated[0])
        return (
            f"data.{name} has {counts[first]} rows for the {key!r} "
            f"{values[first].as_py()[:100]!r}. Keep one row for each."
        )
    return None


def joined(
    batch: pa.RecordBatch, read: Columns, wanted: Columns, sides: Sequence[SideTable]
) -> pa.RecordBatch:
    """Return a batch of the `read` columns as one of the `wanted`, filled in from side files."""
    if not sides:
        return batch
    arrays = dict(zip(read.meanings, batch.columns, strict=True))
    for side in sides:
        arrays |= side.joined(arrays.get(("id", side.key), arrays.get(("user", side.key))))
    return pa.record_batch([arrays[meaning] for meaning in wanted.meanings], schema=wanted.schema)


def _with_blank(column: pa.ChunkedArray) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        texts = [chunk.dictionary_decode() for chunk in column.chunks]
        return pa.concat_arrays([*texts, pa.array([""])]).dictionary_encode()
    blank = pa.array([[] if pa.types.is_list(column.type) else None], column.type)
    return pa.concat_arrays([*column.chunks, blank])
