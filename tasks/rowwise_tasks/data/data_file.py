"""The base of all file readers, which finds columns by name and reports faults by their place."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rowwise.settings.checks import suggest
from rowwise_tasks.data import cells
from rowwise_tasks.data.columns import Columns, id_texts
from rowwise_tasks.data.notations import Evidence, FileEvidence, Setting
from rowwise_tasks.data.sources import BadFile
from rowwise_tasks.data.totals import Totals
from rowwise_tasks.spec.data import Format

MAX_COLUMNS = 20_000
MOST_NOTES = 50
"""The most warnings that are shown for a set of files, since each may have the same ones."""
_LONGEST_QUOTE = 300


class EmptyFile(BadFile):
    """A file has no rows."""


def skip_if_empty(file_count: int) -> AbstractContextManager[None]:
    """Return a context that ignores `EmptyFile` if the file is one of several.

    A program that writes a folder of parts may leave some of them empty.
    """
    return suppress(EmptyFile) if file_count > 1 else nullcontext()


class Raw(NamedTuple):
    """A batch of rows, as the file stores them."""

    columns: Mapping[int, pa.Array]
    """The cells of each column, by the column's position."""
    rows: int
    place: Callable[[int], str]
    """Says where in the file one of these rows is, such as 'line 7'."""
    share_read: float
    """About which share of the file has been read, these rows included."""
    fractions: Collection[int] = ()
    """The positions of the columns that the file stores as fractional numbers, even if they come as
    text here."""


class DataFile:
    """An open file with a table of named columns. Each subclass reads one format."""

    is_cut = False
    """Whether only the start of the source is read."""
    blank_rows = 0
    """How many blank rows with a cell for each column have been skipped."""
    advice_on_columns = ""
    """Sentences to add to the message about a missing column."""
    is_text = False
    """Whether every cell is text, so that the format's decimal mark holds for all numbers."""
    usual_decimal: str | None = None
    """The decimal mark that such a file is likely to have."""
    blocks_a_batch = 1
    """How many megabytes of delimited text to convert at once. More go faster, in more memory."""
    totals: Totals | None = None
    """The detector of total rows, for the formats that a spreadsheet may have written."""

    def __init__(self, name: str, form: Format, names: Sequence[str]) -> None:
        if len(names) > MAX_COLUMNS:
            raise BadFile(f"{name} has {len(names):,} columns. Keep at most {MAX_COLUMNS:,}.")
        self.name, self.form = name, form
        self.names: list[str] = []
        self.notes: list[str] = []
        """What the reader skipped or guessed, for the user to see. It grows as rows are read."""
        self.unusable: dict[int, str] = {}
        """Why a column should not be suggested as an input, by its position."""
        self._exact: dict[str, list[int]] = {}
        self._folded: dict[str, list[int]] = {}
        self._constants: dict[int, str] = {}
        self._noted: set[str] = set()
        for column in names:
            self._add(column)

    def add_constants(self, values: Mapping[str, str]) -> None:
        """Add columns that have one value in all rows, unless the file has them itself."""
        for column, value in values.items():
            if not self.positions(column):
                self._constants[len(self.names)] = value
                self._add(column)

    def raw(self, positions: Sequence[int]) -> Iterator[Raw]:
        """Yield the rows in batches that have at least the columns at these positions."""
        for raw in self._raw([x for x in positions if x not in self._constants] or [0]):
            constants = {i: pa.repeat(value, raw.rows) for i, value in self._constants.items()}
            yield raw._replace(columns={**raw.columns, **constants})

    def _raw(self, positions: Sequence[int]) -> Iterator[Raw]:
        """Yield batches with at least these of the file's own columns, without the constants."""
        raise NotImplementedError

    def is_too_large_to_sample(self, position: int) -> bool:
        """Return whether reading even a column's first rows could take too much memory."""
        return False

    def positions(self, column: str) -> list[int]:
        """Return the positions of the columns with this name or, if none, in another case."""
        return self._exact.get(column.strip()) or self._folded.get(column.strip().casefold(), [])

    def fault(self, column: str) -> str | None:
        """Return why a column cannot be read, or None if it can."""
        return self._fault_of([column]) or None

    def read(
        self, columns: Columns, evidence: FileEvidence, whole: bool = False
    ) -> Iterator[tuple[Raw, pa.RecordBatch]]:
        """Yield each batch of rows, both raw and converted to `columns.schema`.

        Args:
            columns: The columns to convert.
            evidence: This file's evidence, from `Notations`, which must settle it afterwards.
            whole: Whether the raw rows include the file's other columns too.

        Raises:
            BadFile: If a column is missing or repeated, or a cell cannot be read.
        """
        if fault := self._fault_of(sorted(columns.names)):
            raise BadFile(fault)
        needed = sorted({self.positions(column)[0] for column in columns.names})
        schema = columns.schema
        for raw in self.raw(range(len(self.names)) if whole else needed):
            arrays = columns.typed(FileRows(self, raw, evidence), self.missing)
            typed = pa.record_batch(arrays, schema=schema)
            for index, column in enumerate(columns.ids):
                if warning := warning_on_ids(self.name, column, id_texts(typed[f"id_{index}"])):
                    self.note(f"ids of {column}", warning)
            if self.totals:
                self.totals.add(columns.quantities(typed))
            for each in evidence.values():
                each.place = str  # Otherwise each file of a set would keep some rows in memory.
            yield raw, typed
        if self.totals and not self.is_cut:
            label = next((each.column for each in columns.labels), None)
            self.totals.check(label, [self.positions(x)[0] for x in columns.ids])

    @property
    def missing(self) -> list[str]:
        """The texts that the format lists as missing values."""
        return [mark.strip() for mark in self.form.missing or ()]

    def first_rows(self, count: int) -> list[list[str]]:
        """Return up to `count` rows as text, for a person to read."""
        shown = [x for x in range(len(self.names)) if not self.is_too_large_to_sample(x)]
        if (raw := next(self.raw(shown), None)) is None:
            return []
        absent = pa.repeat("…", raw.rows)
        columns = [cells.shown(raw.columns.get(x, absent)[:count]) for x in range(len(self.names))]
        return [list(row) for row in zip(*columns, strict=True)]

    def bad_cell(self, place: str, column: str, detail: str) -> BadFile:
        """Return the error for a cell, which names its file, place and column."""
        if len(detail) > 2 * _LONGEST_QUOTE:  # It quotes a long cell.
            detail = f"{detail[:_LONGEST_QUOTE]} ... {detail[-_LONGEST_QUOTE:]}"
        return BadFile(f"{self.name}, {place}, column {column!r}: {detail}")

    def note(self, kind: str, message: str) -> None:
        """Add a note, unless there is one of this kind already."""
        if kind not in self._noted:
            self._noted.add(kind)
            self.notes.append(message)

    def note_unused(self, *fields: str) -> None:
        """Add a note if the format sets any of these fields, which this file ignores."""
        default = Format()
        if unused := [x for x in fields if getattr(self.form, x) != getattr(default, x)]:
            self.notes.append(
                f"{self.name}: a file of its type has no use for {', '.join(unused)}."
            )

    def _add(self, column: str) -> None:
        self._exact.setdefault(column.strip(), []).append(len(self.names))
        self._folded.setdefault(column.strip().casefold(), []).append(len(self.names))
        self.names.append(column)

    def _fault_of(self, columns: Sequence[str]) -> str:
        """Return a message on those of the columns that are missing or repeated, if any."""
        counts = {column: len(self.positions(column)) for column in columns}
        lacking = [column for column, count in counts.items() if not count]
        faults = [self._lacks(*lacking)] if lacking else []
        faults += [
            f"{self.name} has {count} columns named {column!r}. Rename all but one."
            for column, count in counts.items()
            if count > 1
        ]
        return " ".join(faults)

    def _lacks(self, *columns: str) -> str:
        named = ", and no column ".join(map(repr, columns))
        choices = suggest(columns[0] if len(columns) == 1 else "", [x[:200] for x in self.names])
        return f"{self.name} has no column {named}. {choices}{self.advice_on_columns}"


class FileRows(NamedTuple):
    """Raw rows, with their file and its evidence so far. It implements `ConvertibleRows`."""

    file: DataFile
    raw: Raw
    seen: FileEvidence

    def convert(self, column: str, meaning: Callable[[pa.Array], Any]) -> Any:
        """Apply a function to a column's cells, and give any bad cell its place in the file."""
        try:
            return meaning(self.raw.columns[self.file.positions(column)[0]])
        except cells.BadCell as error:
            raise self.file.bad_cell(self.raw.place(error.index), column, str(error)) from None
        except pa.ArrowNotImplementedError as error:
            raise BadFile(f"{self.file.name}, column {column!r}: {error}.") from None

    def distinct(self, column: str) -> tuple["FileRows", pa.Array | None]:
        """Return a text column's distinct cells as rows, and the index of each cell among them.

        They keep the order and the place of their first occurrences. A column of another type is
        returned as it is, with no indices.
        """
        raw, position = self.raw, self.file.positions(column)[0]
        if raw.columns[position].type not in (pa.binary(), pa.string()):
            return self, None
        coded = raw.columns[position].dictionary_encode(null_encoding="encode")
        rows = raw._replace(
            columns={position: coded.dictionary},
            rows=len(coded.dictionary),
            place=lambda index: raw.place(pc.index(coded.indices, index).as_py()),
        )
        return self._replace(raw=rows), coded.indices

    def evidence(self, column: str, setting: Setting = "decimal") -> Evidence:
        """Return a column's evidence, set up to name places among these rows."""
        file, place = self.file, self.raw.place
        if (evidence := self.seen.get((column, setting))) is None:
            given = None if (value := getattr(file.form, setting)) == "auto" else value
            if setting == "decimal" and not file.is_text:
                evidence = Evidence(setting, preferred=given, usual=file.usual_decimal)
            else:
                evidence = Evidence(setting, given, usual=file.usual_decimal)
            self.seen[column, setting] = evidence
        name = file.name
        evidence.place = lambda index: f"{name}, {place(index)}"
        if setting == "decimal" and file.positions(column)[0] in self.raw.fractions:
            evidence.see_typed()  # This runs inside `convert`, which locates its fault.
        return evidence


def warning_on_ids(file: str, column: str, ids: pa.Array) -> str | None:
    """Return a warning if a spreadsheet has cut the last digits of some ids, or None."""
    if (example := cells.shortened_id(ids)) is None:
        return None
    return (
        f"{file}, column {column!r}: it has ids such as {example!r}. A spreadsheet has cut their "
        "last digits, so different ids may have become one. Export the column again, as text."
    )
