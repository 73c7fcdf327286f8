"""Profiles each column of a file, or of a folder's files, reading the first rows as a job would."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise.arrays import Array
from rowwise_tasks.data import cells
from rowwise_tasks.data.amounts import is_amount, numbers
from rowwise_tasks.data.data_file import (
    MOST_NOTES,
    DataFile,
    EmptyFile,
    FileRows,
    Raw,
    skip_if_empty,
)
from rowwise_tasks.data.notations import Notations, Undecided
from rowwise_tasks.data.opening import opened
from rowwise_tasks.data.sample import estimate_rows
from rowwise_tasks.data.sources import BadFile, Source
from rowwise_tasks.spec.data import Format
from rowwise_tasks.suggestion.profiles import LIST_JOINT, Profile, evenly

_BYTES = 24 << 20
"""How much of the files is read."""
_BYTES_KEPT = 32 << 20
"""How much memory the sampled cells may take."""
_BYTES_A_ROW = 48
"""The memory that a row needs beside its cells, for counting one column's distinct values."""
_MOST_FILES = 8
_NO_IDS_OR_NUMBERS = "its cells are no ids or numbers"


class Unusable(NamedTuple):
    """A column that cannot be suggested as an input, with the reason and some of its cells."""

    position: int
    name: str
    reason: str
    examples: list[str]


class ProfiledSample(NamedTuple):
    """The first rows of some files, as a profile of each column."""

    profiles: list[Profile]
    rows: int
    file_rows: int
    """The number of rows in all the files. It is an estimate, unless it equals `rows`."""
    unusable: list[Unusable]
    notes: list[str]
    """Warnings about what the reader skipped."""
    doubts: dict[str, str]
    """For each column whose numbers have two readings, a warning that says which was taken."""


class _Head(NamedTuple):
    """The first rows of one file, with each usable column as text."""

    rows: FileRows
    lists: set[int]
    unusable: dict[int, Unusable]

    def texts(self, name: str) -> pa.Array | None:
        """Return a column's cells, or None if the file has no usable column of that name."""
        positions = self.rows.file.positions(name)
        return self.rows.raw.columns.get(positions[0]) if len(positions) == 1 else None


def sample_of(
    sources: Sequence[Source], form: Format, named: Sequence[str] = (), label: str | None = None
) -> ProfiledSample:
    """Profile the columns of one file, or of a few files spread evenly over a folder's.

    Args:
        sources: The files.
        form: How to read them.
        named: Columns that must be there. They also help to find the header.
        label: The label's column, which is checked for blanks and for totals.
    """
    count, notations = min(len(sources), _MOST_FILES), Notations()
    chosen = [sources[x] for x in np.linspace(0, len(sources) - 1, count, dtype=int)]
    with ExitStack() as stack:
        heads = []
        for source in chosen:
            with skip_if_empty(count):
                file = stack.enter_context(opened(source, form, named, at_most=_BYTES // count))
                heads.append(_head(file, named, _BYTES_KEPT // count, notations))
        if not heads:
            raise BadFile(f"{sources[0].name} has no rows, nor have the files beside it.")
        file = heads[0].rows.file
        given_names = {file.positions(name)[0]: name for name in named}
        names = [given_names.get(index, name.strip()) for index, name in enumerate(file.names)]
        unusable = dict(heads[0].unusable)
        for index, name in enumerate(names):
            if index not in unusable and any(head.texts(name) is None for head in heads):
                unusable[index] = Unusable(index, name, "some of the files lack it", [])
        usable = [name for index, name in enumerate(names) if index not in unusable]
        numeric, faults = _numbers(heads, usable, notations)
        _check_totals(heads, numeric, label)
        blank = _first_blank(heads, label) if label else ""
    profiles = [
        Profile(
            name,
            _joined([head.texts(name) for head in heads]),
            numeric.get(name),
            file.positions(name)[0] in heads[0].lists,
            faults.get(name, ""),
            blank * (name == label),
        )
        for name in usable
    ]
    rows = sum(head.rows.raw.rows for head in heads)
    total = sum(
        x.rows if x.share_read == 1 else estimate_rows(x.rows, x.share_read)
        for x in (head.rows.raw for head in heads)
    )
    if count < len(sources):
        total = estimate_rows(total, sum(x.size for x in chosen) / sum(x.size for x in sources))
    notes = [note for head in heads for note in head.rows.file.notes][:MOST_NOTES]
    doubts = {column: note for (column, _), note in notations.notes.items()}
    return ProfiledSample(profiles, rows, total, sorted(unusable.values()), notes, doubts)


def _head(file: DataFile, named: Sequence[str], max_bytes: int, notations: Notations) -> _Head:
    """Read a file's first rows, and set aside the columns that cannot be suggested."""
    needed = _positions_of(file, named)
    positions = [x for x in range(len(file.names)) if not file.is_too_large_to_sample(x)]
    if lacking := needed.difference(positions):
        raise BadFile(
            f"{file.name}: the cells of {file.names[lacking.pop()]!r} are too large to sample."
        )
    raw, lists = _read_texts(file, positions, needed, max_bytes)
    columns, unusable = dict(raw.columns), {}
    unreadable = set(positions) - columns.keys()
    for index, name in enumerate(file.names):
        if index in needed:
            continue
        if reason := _NO_IDS_OR_NUMBERS if index in unreadable else _why_unusable(file, index):
            examples = columns.pop(index, pa.array([], pa.string()))[:1000].unique()[:5].to_pylist()
            unusable[index] = Unusable(index, name.strip(), reason, list(filter(None, examples)))
    rows = FileRows(file, raw._replace(columns=columns), notations.of_file(id(file)))
    return _Head(rows, lists, unusable)


def _positions_of(file: DataFile, named: Sequence[str]) -> set[int]:
    if faults := list(filter(None, map(file.fault, named))):
        raise BadFile(" ".join(faults))
    return {file.positions(name)[0] for name in named}


def _read_texts(
    file: DataFile, positions: list[int], needed: set[int], max_bytes: int
) -> tuple[Raw, set[int]]:
    """Read rows as text until they take `max_bytes`, dropping the columns that are not text.

    Returns:
        The rows as one batch, and the positions of the columns that hold lists.
    """
    pieces: dict[int, list[pa.Array]] = {x: [] for x in positions}
    lists, fractions, places, rows, share, size = set(), set[int](), [], 0, 1.0, 0
    for raw in file.raw(positions):
        for index in list(pieces):
            if isinstance(raw.columns[index].type, cells.LISTS):
                lists.add(index)
            if (texts := _as_text(file, raw, index, index in needed)) is None:
                del pieces[index]
            else:
                pieces[index].append(texts)
                size += texts.nbytes + 4 * raw.rows  # The extra is for its values as numbers.
        places.append((rows, raw.place))
        fractions.update(raw.fractions)
        rows, share, size = rows + raw.rows, raw.share_read, size + _BYTES_A_ROW * raw.rows
        if size > max_bytes and share < 1:
            break
    else:
        share = share if file.is_cut else 1
    if not rows:
        raise EmptyFile(f"{file.name} has no rows.")

    def place(index: int) -> str:
        before, within = next(x for x in reversed(places) if x[0] <= index)
        return within(index - before)

    columns = {x: _joined(pieces.pop(x)) for x in list(pieces)}
    return Raw(columns, rows, place, share, fractions), lists


def _as_text(file: DataFile, raw: Raw, index: int, is_needed: bool) -> pa.Array | None:
    """Return a column's cells as text, with lists joined, or None if they cannot be.

    Raises:
        BadFile: Instead of returning None, if the column `is_needed` or the encoding is wrong.
    """
    column, name = raw.columns[index], file.names[index]
    try:
        if isinstance(column.type, cells.LISTS):
            column = pc.binary_join(column.cast(pa.list_(pa.string())), LIST_JOINT)
        return cells.text(column, file.missing)
    except cells.BadCell as error:
        if is_needed or "encoding" in str(error):
            raise file.bad_cell(raw.place(error.index), name, str(error)) from None
    except pa.ArrowException:
        if is_needed:
            raise BadFile(f"{file.name}, {name!r}: {_NO_IDS_OR_NUMBERS}.") from None
    return None


def _why_unusable(file: DataFile, position: int) -> str | None:
    name = file.names[position].strip()
    if not name:
        return f"column {position + 1} has no name"
    if file.fault(name):
        return (
            f"columns {' and '.join(str(x + 1) for x in file.positions(name)[:10])} have that name"
        )
    if name == "Unnamed: 0":
        return "it is the index of a pandas DataFrame"
    if file.is_too_large_to_sample(position):
        return "its cells are too large"
    return file.unusable.get(position)


def _numbers(
    heads: list[_Head], names: list[str], notations: Notations
) -> tuple[dict[str, Array], dict[str, str]]:
    """Return the numeric columns' values, and why each partly numeric column cannot be read."""
    numeric, faults = {}, {}

    def read(name: str) -> None:
        def of(rows: FileRows, texts: pa.Array) -> pa.Array:
            return numbers(texts, rows.evidence(name), rows.file.missing)

        pieces = [head.rows.convert(name, partial(of, head.rows)) for head in heads]
        numeric[name] = _joined(pieces).to_numpy(zero_copy_only=False)

    def give_up(name: str, error: BadFile) -> None:
        faults[name] = str(error)
        numeric.pop(name, None)
        for head in heads:
            head.rows.seen.pop((name, "decimal"), None)

    for name in names:
        try:
            if any(_has_numbers(head, name) for head in heads):
                read(name)
        except BadFile as error:
            give_up(name, error)
    while True:
        try:
            notations.settle()
            break
        except Undecided as error:
            give_up(error.column, error)
    for name in list(numeric):
        if any(head.rows.seen[name, "decimal"].doubt for head in heads):
            read(name)
    return numeric, faults


def _has_numbers(head: _Head, name: str) -> bool:
    """Return whether a column has some numbers in digits. Booleans are better taken as ids."""
    texts = head.texts(name)
    assert texts is not None
    with_digits = texts.filter(pc.match_substring_regex(texts, r"\pN"))
    is_list = head.rows.file.positions(name)[0] in head.lists
    return not is_list and any(map(is_amount, evenly(with_digits, 50)))


def _first_blank(heads: list[_Head], name: str) -> str:
    for head in heads:
        if (index := cells.index_of(head.texts(name), "")) >= 0:
            return f"{head.rows.file.name}, {head.rows.raw.place(index)}"
    return ""


def _check_totals(heads: list[_Head], numeric: dict[str, Array], label: str | None) -> None:
    """Refuse a total row in each file that was read to its end, as a job would."""
    end = 0
    for file, raw, _ in (head.rows for head in heads):
        first, end = end, end + raw.rows
        if file.totals and raw.share_read == 1:
            file.totals.add({x: pa.array(numeric[x][first:end], from_pandas=True) for x in numeric})
            file.totals.check(label, list(raw.columns))


def _joined(pieces: list[pa.Array]) -> pa.Array:
    return pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces)
