"""Reads a column's cells as text and as ids, whether they come as bytes, text or typed values."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise.arrays import Array
from rowwise.encoding.numbering import INTEGER, out_of_range
from rowwise.encoding.spelling import TRUTHS, WHOLE, WHOLE_WITH_POINT, ZERO_TIME_SUFFIX, stored_text

_PADDED_QUOTE = r'^\s+"([^"]*)"\s*$'
LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType


class BadCell(Exception):
    """A cell cannot be read. `index` is its position in the array that was being converted."""

    def __init__(self, index: int, detail: str) -> None:
        super().__init__(detail)
        self.index = index


def require(fits: pa.Array, explain: Callable[[int], str]) -> None:
    """Raise `BadCell` for the first cell where `fits` is not true, with `explain`'s message."""
    if (index := pc.index(fits.fill_null(False), False).as_py()) >= 0:
        raise BadCell(index, explain(index))


@contextmanager
def within(rows: Array) -> Iterator[None]:
    """Translate the index of any `BadCell` raised inside to its row.

    Use it around work on a subset of the cells, or on their elements. `rows` has the row of each.
    """
    try:
        yield
    except BadCell as error:
        raise BadCell(int(rows[error.index]), str(error)) from None


def text(cells: pa.Array, missing: Sequence[str] = ()) -> pa.Array:
    """Return cells as trimmed text, blank where they are missing. Ids get no other clean-up."""
    decoded = _as_strings(cells).fill_null("")
    trimmed = pc.utf8_trim_whitespace(decoded)
    if pa.types.is_binary(cells.type) and pc.ends_with(trimmed, '"').true_count:
        # Arrow sees quotes only straight after a delimiter, and people type a space there.
        trimmed = pc.utf8_trim_whitespace(pc.replace_substring_regex(decoded, _PADDED_QUOTE, r"\1"))
    return pc.if_else(pc.is_in(trimmed, pa.array(missing)), "", trimmed) if missing else trimmed


def shown(cells: pa.Array) -> list[str]:
    """Return cells as text for a person to read, whatever their type."""

    def display(value: Any) -> str:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, list | dict):
            return json.dumps(value, ensure_ascii=False, default=str)
        return "" if value is None else str(value)

    # Python's own times have no nanoseconds.
    return list(
        map(display, (text(cells) if pa.types.is_temporal(cells.type) else cells).to_pylist())
    )


def index_of(texts: pa.Array, text: str) -> int:
    """Return the index of the first cell with this text, or -1."""
    return pc.index(texts, text).as_py()


def holds(cells: pa.Array, mark: bytes) -> bool:
    """Return whether any text in an array may contain `mark`, as a quick test before a slow one."""
    data = cells.buffers()[2]
    if data is None or not (np.frombuffer(data, np.uint8) == mark[0]).any():
        return False
    return mark in data.to_pybytes()


def shortened_id(texts: pa.Array) -> str | None:
    """Return an id that a spreadsheet has cut short, such as 1.23457E+15, or None."""
    if not holds(texts, b"+"):
        return None
    matches = texts.filter(pc.match_substring_regex(texts, r"^[1-9]([.,][0-9]+)?[eE]\+[1-9][0-9]$"))
    return matches[0].as_py() if len(matches) else None


def without_point(texts: pa.Array) -> pa.Array:
    """Drop the `.0` from whole numbers, so that 42.0 becomes 42."""
    if not pc.ends_with(texts, ".0").true_count:
        return texts
    return pc.replace_substring_regex(texts, WHOLE_WITH_POINT, r"\1")


def normalized(texts: pa.Array) -> pa.Array:
    """Return texts as `spelling.normalized` would: 42.0 as 42, and True as true."""
    lower = pc.ascii_lower(texts)
    return pc.if_else(pc.is_in(lower, pa.array(TRUTHS)), lower, without_point(texts))


def other_spellings(texts: pa.Array) -> Iterator[pa.Array]:
    """Yield the other ways to spell each text, in the order of `spelling.spellings`."""
    with_point = pc.binary_join_element_wise(texts, "0", ".")
    yield pc.if_else(pc.match_substring_regex(texts, WHOLE), with_point, normalized(texts))
    if (is_truth := pc.is_in(pc.ascii_lower(texts), pa.array(TRUTHS))).true_count:
        yield pc.if_else(is_truth, pc.ascii_title(texts), texts)
        yield pc.if_else(is_truth, pc.ascii_upper(texts), texts)


def integers(texts: pa.Array, size: int) -> pa.Array:
    """Parse integer ids below `size`, with null for a blank. Any other text is a `BadCell`."""
    digits = without_point(texts)
    values = pc.if_else(pc.match_substring_regex(digits, INTEGER), digits, None).cast(pa.int64())
    fits = pc.or_kleene(pc.equal(texts, ""), pc.less(values, size))
    require(fits, lambda index: out_of_range(texts[index].as_py(), size))
    return values


def elements(cells: pa.Array, separator: str | None) -> tuple[pa.Array, Array]:
    """Split cells into their elements, and return those end to end with the row of each.

    Blank elements are kept, so that ids stay aligned with their weights.
    """
    rows = np.arange(len(cells))
    if isinstance(cells.type, LISTS):
        cells, rows = _flattened(cells, rows)
    with within(rows):
        texts = text(cells)
    if not separator:
        return texts, rows
    pieces, rows = _flattened(pc.split_pattern(texts, separator), rows)
    return pc.utf8_trim_whitespace(pieces), rows


def _flattened(lists: pa.Array, rows: Array) -> tuple[pa.Array, Array]:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    return pc.list_flatten(lists), np.repeat(rows, lengths)


def is_number(kind: Any) -> bool:
    """Return whether an Arrow type is an integer, a float or a boolean."""
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _as_strings(cells: pa.Array) -> pa.Array:
    """Convert cells of any type to strings, spelled as the same values in a request would be."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_nested(cells.type):
        return _only_values(cells)
    if pa.types.is_floating(cells.type):
        return _floats_as_strings(cells)
    if (
        pa.types.is_decimal(cells.type)
        and pc.match_substring(cells.cast(pa.string()), "E").true_count
    ):
        return pa.array(
            [x if x is None else stored_text(x) for x in cells.to_pylist()], pa.string()
        )
    strings = _cast(
        cells,
        pa.string(),
        lambda index: (
            f"{cells[index].as_py()!r} is not UTF-8. Save the file as UTF-8, or set "
            "data.format.encoding, for example to 'cp1252'."
        ),
    )
    if pa.types.is_timestamp(cells.type) or pa.types.is_decimal(cells.type):
        return pc.replace_substring_regex(strings, ZERO_TIME_SUFFIX, "", max_replacements=1)
    return strings


def _only_values(cells: pa.Array) -> pa.Array:
    """Unwrap lists of at most one value, and refuse any longer one.

    In JSON Lines, one cell that is a list makes lists of the whole column. That cell is the one to
    report.
    """
    if not isinstance(cells.type, LISTS):
        require(cells.is_null(), lambda _: "The cell holds several values. Give it only one.")
        return pa.nulls(len(cells), pa.string())
    advice = (
        "The cell holds several values. Give its feature a separator, which makes it multi-valued."
    )
    lengths = pc.list_value_length(cells).fill_null(0)
    require(pc.less(lengths, 2), lambda _: advice)
    values, rows = _flattened(cells, np.arange(len(cells)))
    with within(rows):
        strings = _as_strings(values)
    return strings.take(pa.array(np.cumsum(lengths) - 1, mask=lengths.to_numpy() == 0))


def _floats_as_strings(cells: pa.Array) -> pa.Array:
    """Convert floats to strings, writing whole ones as integers.

    pandas stores whole numbers as floats in any column that has a blank.
    """
    exact_up_to = 2.0 ** (np.finfo(cells.type.to_pandas_dtype()).nmant + 1)
    values = cells.cast(pa.float64())
    values = pc.if_else(pc.is_finite(values), values, None)
    require(
        pc.less_equal(pc.abs(values), exact_up_to).fill_null(True),
        lambda index: f"{values[index].as_py()!r} has lost its last digits. Store ids as text.",
    )
    whole = pc.if_else(pc.equal(pc.floor(values), values), values, None).cast(pa.int64())
    return pc.coalesce(
        whole.cast(pa.string()), pc.if_else(values.is_valid(), cells.cast(pa.string()), None)
    )


def _cast(cells: pa.Array, kind: pa.DataType, explain: Callable[[int], str]) -> pa.Array:
    """Cast cells to a type, or raise `BadCell` for the first that cannot be cast."""
    try:
        return cells.cast(kind)
    except pa.ArrowInvalid:
        pass
    # Arrow does not say which cell it was, so halve the range until one is left.
    low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            cells[low:middle].cast(kind)
            low = middle
        except pa.ArrowInvalid:
            high = middle
    raise BadCell(low, explain(low))
