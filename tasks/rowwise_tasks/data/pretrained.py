"""Reads a table's `initial_vectors`: a file with a row for each id, and that id's vector."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise.arrays import Array
from rowwise.encoding.encoder import KnownIds
from rowwise.encoding.numbering import Numbering
from rowwise.encoding.transforms import MAX_MAGNITUDE
from rowwise.families.architecture import UNKNOWN_ROW
from rowwise_tasks.data import cells, ids
from rowwise_tasks.data.amounts import numbers
from rowwise_tasks.data.data_file import FileRows
from rowwise_tasks.data.notations import Evidence
from rowwise_tasks.data.opening import opened
from rowwise_tasks.data.sample import HEADER_BYTES
from rowwise_tasks.data.sources import BadFile, Sources
from rowwise_tasks.spec.job import JobSpec


class Vectors(NamedTuple):
    """Some rows of a file of vectors."""

    ids: pa.Array
    embeddings: Array
    bias: Array | None
    """Each id's bias as a (rows, 1) array, if the file has that column."""


class VectorFile:
    """The `initial_vectors` of one table. Each method reads the file again, in bounded memory."""

    def __init__(
        self, sources: Sources, spec: JobSpec, table: str, scratch: Path | None = None
    ) -> None:
        name, self._format = spec.embedding.pretrained[table]
        self._source, self._scratch = sources.get(name), scratch
        self._table, self._width = spec.embedding.tables[table], spec.embedding.widths[table]
        self._key = "bucket" if self._table.ids == "hash" else "id"

    def check(self) -> int:
        """Read the file's first rows, and estimate its rows. It raises `BadFile` on a fault."""
        vectors, share = next(self._read(HEADER_BYTES))
        return round(len(vectors.ids) / share)

    def known_ids(self) -> KnownIds:
        """Return the file's ids, as the only ones that a table knows."""
        pieces = (vectors.ids for vectors, _ in self._read())
        if not (size := self._table.vocabulary_size) or self._table.ids == "vocabulary":
            return ids.vocabulary_of(pieces)
        seen = np.zeros(size, np.uint8)
        for piece in pieces:
            seen[cells.integers(piece, size).to_numpy()] = 1
        return Numbering(self._table.ids, seen)

    def by_row(self, known: KnownIds) -> Iterator[tuple[Array, Vectors]]:
        """Yield the vectors of the ids that a table knows, with their rows in it."""
        # A bucket's number is its row's, as an integer id's is.
        known = Numbering("integer", known.seen) if isinstance(known, Numbering) else known
        counts = np.zeros(known.rows, np.int32)
        for (texts, embeddings, bias), _ in self._read():
            rows = ids.rows_in(known, pa.chunked_array([texts]), respell=True)
            kept = np.flatnonzero(rows != UNKNOWN_ROW)
            np.add.at(counts, rows[kept], 1)
            if len(repeated := np.flatnonzero(counts[rows] > 1)):
                raise BadFile(
                    f"{self._source.name} has more than one vector for "
                    f"{texts[int(repeated[0])].as_py()[:100]!r}. Keep one."
                )
            own_bias = None if bias is None else bias[kept]
            yield rows[kept], Vectors(texts.take(kept), embeddings[kept], own_bias)

    def _read(self, at_most: int | None = None) -> Iterator[tuple[Vectors, float]]:
        """Yield the rows in batches, each with the share of the file that has been read."""
        names, count = [self._key, "vector"], 0
        with opened(
            self._source, self._format, names, at_most=at_most, scratch=self._scratch
        ) as file:
            if faults := list(filter(None, map(file.fault, names))):
                raise BadFile(" ".join(faults))
            names += ["bias"] * bool(file.positions("bias"))
            for raw in file.raw(sorted(file.positions(name)[0] for name in names)):
                read, count = FileRows(file, raw, {}).convert, count + raw.rows
                bias = read("bias", partial(_matrix, 1)) if "bias" in names else None
                embeddings = read("vector", partial(_matrix, self._width))
                if raw.rows:
                    yield Vectors(read(self._key, self._ids), embeddings, bias), raw.share_read
        if not count:
            raise BadFile(f"{self._source.name} has no rows.")

    def _ids(self, given: pa.Array) -> pa.Array:
        texts = cells.text(given)
        cells.require(pc.not_equal(texts, ""), lambda _: "The id is blank. Remove the row.")
        if self._table.vocabulary_size:
            cells.integers(texts, self._table.vocabulary_size)
        return texts


def _matrix(width: int, given: pa.Array) -> Array:
    """Return vectors as a matrix. A cell is a list, or a text such as `[0.1, 0.2]` or `0.1 0.2`."""
    if not isinstance(given.type, cells.LISTS):
        given = pc.split_pattern_regex(pc.utf8_trim(cells.text(given), "[]() "), r"[\s,;|]+")
    lengths = pc.list_value_length(given).fill_null(0)
    cells.require(
        pc.equal(lengths, width),
        lambda i: (
            f"The cell has {lengths[i]} numbers, and the table's rows have {width}. "
            "Set its embedding_dim to the vectors' width."
        ),
    )
    with cells.within(np.arange(len(given)).repeat(width)):
        values = numbers(pc.list_flatten(given), Evidence("decimal", "."), ())
        advice = f"A vector holds numbers between ±{MAX_MAGNITUDE:,.0f}, and no blanks."
        cells.require(pc.less_equal(pc.abs(values), MAX_MAGNITUDE), lambda _: advice)
    return values.to_numpy().astype(np.float32).reshape(-1, width)
