"""Reads a column's cells as text and as ids. They may come as bytes, as text or typed."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise.arrays import Array
from rowwise.encoding.numbering import INTEGER, out_of_range
from rowwise.encoding.spelling import IDLE_TIME, TRUTHS, WHOLE, WHOLE_WITH_POINT, stored_text

_PADDED_QUOTE = r'^\s+"([^"]*)"\s*$'
LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType


class BadCell(Exception):
    def __init__(self, index: int, detail: str) -> None:
        super().__init__(detail)
        self.index = index


def require(fits: pa.Array, explain: Callable[[int], str]) -> None:
    if (index := pc.index(fits.fill_null(False), False).as_py()) >= 0:
        raise BadCell(index, explain(index))


@contextmanager
def within(rows: Array) -> Iterator[None]:
    """For work on some cells, or on their elements: `rows` has the row of each."""
    try:
        yield
    except BadCell as error:
        raise BadCell(int(rows[error.index]), str(error)) from None


def text(cells: pa.Array, missing: Sequence[str] = ()) -> pa.Array:
    """Without the spaces around it, and blank if it is missing. An id is this and nothing more."""
    decoded = _spelt(cells).fill_null("")
    trimmed = pc.utf8_trim_whitespace(decoded)
    if pa.types.is_binary(cells.type) and pc.ends_with(trimmed, '"').true_count:
        # Arrow sees quotes only straight after a delimiter, and people type a space there.
        trimmed = pc.utf8_trim_whitespace(pc.replace_substring_regex(decoded, _PADDED_QUOTE, r"\1"))
    return pc.if_else(pc.is_in(trimmed, pa.array(missing)), "", trimmed) if missing else trimmed


def shown(cells: pa.Array) -> list[str]:
    """For a person to read, whatever the column holds."""

    def spelt(value: Any) -> str:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, list | dict):
            return json.dumps(value, ensure_ascii=False, default=str)
        return "" if value is None else str(value)

    # Python's own times have no nanoseconds.
    return list(
        map(spelt, (text(cells) if pa.types.is_temporal(cells.type) else cells).to_pylist())
    )


def index_of(texts: pa.Array, text: str) -> int:
    return pc.index(texts, text).as_py()


def holds(cells: pa.Array, mark: bytes) -> bool:
    """Whether some text of this array may hold the mark. It is a quick test before a slow one."""
    data = cells.buffers()[2]
    return data is not None and mark in data.to_pybytes()


def shortened_id(texts: pa.Array) -> str | None:
    """An id that a spreadsheet wrote as 1.23457E+15, dropping its last digits, if there is one."""
    if not holds(texts, b"+"):
        return None
    found = texts.filter(pc.match_substring_regex(texts, r"^[1-9]([.,][0-9]+)?[eE]\+[1-9][0-9]$"))
    return found[0].as_py() if len(found) else None


def without_point(texts: pa.Array) -> pa.Array:
    """42.0 as 42."""
    if not pc.ends_with(texts, ".0").true_count:
        return texts
    return pc.replace_substring_regex(texts, WHOLE_WITH_POINT, r"\1")


def plain(texts: pa.Array) -> pa.Array:
    """As `spelling.plain`."""
    lower = pc.ascii_lower(texts)
    return pc.if_else(pc.is_in(lower, pa.array(TRUTHS)), lower, without_point(texts))


def other_spellings(texts: pa.Array) -> Iterator[pa.Array]:
    """As `spelling.spellings`, after the first."""
    with_point = pc.binary_join_element_wise(texts, "0", ".")
    yield pc.if_else(pc.match_substring_regex(texts, WHOLE), with_point, plain(texts))
    if (is_truth := pc.is_in(pc.ascii_lower(texts), pa.array(TRUTHS))).true_count:
        yield pc.if_else(is_truth, pc.ascii_title(texts), texts)
        yield pc.if_else(is_truth, pc.ascii_upper(texts), texts)


def integers(texts: pa.Array, size: int) -> pa.Array:
    """Null for a blank."""
    digits = without_point(texts)
    values = pc.if_else(pc.match_substring_regex(digits, INTEGER), digits, None).cast(pa.int64())
    fits = pc.or_kleene(pc.equal(texts, ""), pc.less(values, size))
    require(fits, lambda index: out_of_range(texts[index].as_py(), size))
    return values


def elements(cells: pa.Array, separator: str | None) -> tuple[pa.Array, Array]:
    """The texts in each cell, end to end, and the row of each. Blanks keep their places."""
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
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _spelt(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_nested(cells.type):
        return _only_values(cells)
    if pa.types.is_floating(cells.type):
        return _spelt_floats(cells)
    if (
        pa.types.is_decimal(cells.type)
        and pc.match_substring(cells.cast(pa.string()), "E").true_count
    ):
        return pa.array(
            [x if x is None else stored_text(x) for x in cells.to_pylist()], pa.string()
        )
    spelt = _cast(
        cells,
        pa.string(),
        lambda index: (
            f"{cells[index].as_py()!r} is not UTF-8. Save the file as UTF-8, or set "
            "data.format.encoding, for example to 'cp1252'."
        ),
    )
    if pa.types.is_timestamp(cells.type) or pa.types.is_decimal(cells.type):
        return pc.replace_substring_regex(spelt, IDLE_TIME, "", max_replacements=1)
    return spelt


def _only_values(cells: pa.Array) -> pa.Array:
    """JSON Lines make lists of a whole column if one cell is one, and that cell is the bad one."""
    if not isinstance(cells.type, LISTS):
        require(cells.is_null(), lambda _: "It holds several values.")
        return pa.nulls(len(cells), pa.string())
    advice = "It holds several values. Give its feature a separator, which makes it multi-valued."
    lengths = pc.list_value_length(cells).fill_null(0)
    require(pc.less(lengths, 2), lambda _: advice)
    values, rows = _flattened(cells, np.arange(len(cells)))
    with within(rows):
        spelt = _spelt(values)
    return spelt.take(pa.array(np.cumsum(lengths) - 1, mask=lengths.to_numpy() == 0))


def _spelt_floats(cells: pa.Array) -> pa.Array:
    """pandas stores whole numbers as floats in any column that has a blank."""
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
