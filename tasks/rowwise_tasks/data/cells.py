"""What a cell means: as an id, a number or a time. It may come as bytes, as text or typed."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise.models.numbering import INTEGER, WHOLE_WITH_POINT, out_of_range
from rowwise.models.numbers import MISSING, Array, missing_numbers

_MISSING = pa.array(MISSING)
_PADDED_QUOTE = r'^\s+"([^"]*)"\s*$'
_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType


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

    return list(map(spelt, cells.to_pylist()))


def without_point(texts: pa.Array) -> pa.Array:
    """42.0 as 42."""
    if not pc.ends_with(texts, ".0").true_count:
        return texts
    return pc.replace_substring_regex(texts, WHOLE_WITH_POINT, r"\1")


def integers(texts: pa.Array, size: int) -> pa.Array:
    """Null for a blank."""
    plain = without_point(texts)
    values = pc.if_else(pc.match_substring_regex(plain, INTEGER), plain, None).cast(pa.int64())
    fits = pc.or_kleene(pc.equal(texts, ""), pc.less(values, size))
    require(fits, lambda index: out_of_range(texts[index].as_py(), size))
    return values


def numbers(cells: pa.Array, decimal: str, missing: Sequence[str] = ()) -> pa.Array:
    """Null where a value is missing, NaN or infinite."""
    if _is_number(cells.type):
        values = cells.cast(pa.float64(), safe=False)
    else:
        values = _parsed(text(cells, missing), decimal)
    is_known = pc.is_finite(values)
    if marks := missing_numbers(missing):
        is_known = pc.and_not(is_known, pc.is_in(values, pa.array(marks)))
    return pc.if_else(is_known, values, None)


def times(cells: pa.Array, decimal: str) -> pa.Array:
    """A number as it is, or an ISO 8601 time as seconds since 1970, by default in UTC."""
    if _is_number(cells.type):
        values = numbers(cells, decimal)
        require(pc.is_valid(values), lambda _: "Each row needs a time. Fill the cell in.")
        return values
    texts = pc.replace_substring_regex(text(cells), " ?UTC$", "Z")
    texts = pc.replace_substring_regex(texts, r"^([0-9]{4})/([0-9]{2})/", r"\1-\2-")
    is_number = pc.match_substring_regex(texts, r"^-?[0-9]+([.,][0-9]*)?([eE]\+?[0-9]+)?$")
    has_zone = pc.match_substring_regex(texts, r"[ T][0-9:.]+(Z|[+-][0-9:]+)$")

    def seconds(chosen: pa.Array, zone: str | None) -> pa.Array:
        def explain(index: int) -> str:
            return (
                f"{texts[index].as_py()!r} is no time. Write it as a number, or year first as in "
                "2024-12-31 or 2024-12-31 23:59:00."
            )

        moments = _cast(pc.if_else(chosen, texts, None), pa.timestamp("ns", zone), explain)
        return pc.divide(moments.cast(pa.int64()).cast(pa.float64(), safe=False), 1e9)

    plain = seconds(pc.invert(pc.or_(is_number, has_zone)), None)
    given = numbers(pc.if_else(is_number, texts, ""), decimal)
    return pc.coalesce(plain, seconds(has_zone, "UTC"), given)


def elements(cells: pa.Array, separator: str | None, null: str = "") -> tuple[pa.Array, Array]:
    """The texts in each cell that are not blank, end to end, and the row of each.

    `null` stands in for a null, or a float that is not finite.
    """
    rows = np.arange(len(cells))
    if isinstance(cells.type, _LISTS):
        cells, rows = _flattened(cells, rows)
    with within(rows):
        is_as_given = not null or not (cells.null_count or pa.types.is_floating(cells.type))
        texts = text(cells if is_as_given else _spelt(cells).fill_null(null))
    if separator:
        pieces, rows = _flattened(pc.split_pattern(texts, separator), rows)
        texts = pc.utf8_trim_whitespace(pieces)
    kept = pc.not_equal(texts, "")
    return texts.filter(kept), rows[kept.to_numpy(zero_copy_only=False)]


def _flattened(lists: pa.Array, rows: Array) -> tuple[pa.Array, Array]:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    return pc.list_flatten(lists), np.repeat(rows, lengths)


def _is_number(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _spelt(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_nested(cells.type):
        is_list = isinstance(cells.type, _LISTS)
        advice = "Give its feature a separator, which makes it multi-valued." * is_list
        is_plain = (
            pc.less(pc.list_value_length(cells).fill_null(0), 2) if is_list else cells.is_null()
        )
        require(is_plain, lambda _: f"It holds several values. {advice}".strip())
        return (
            pc.binary_join(cells.cast(pa.list_(pa.string())), "")
            if is_list
            else pa.nulls(len(cells), pa.string())
        )
    if pa.types.is_floating(cells.type):
        return _spelt_floats(cells)
    spelt = _cast(
        cells,
        pa.string(),
        lambda index: (
            f"{cells[index].as_py()!r} is not UTF-8. Save the file as UTF-8, or set "
            "data.format.encoding, for example to 'cp1252'."
        ),
    )
    return (
        pc.replace_substring_regex(spelt, r"\.0+$", "")
        if pa.types.is_decimal(cells.type)
        else spelt
    )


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


def _parsed(texts: pa.Array, decimal: str) -> pa.Array:
    lower = pc.utf8_lower(texts)
    spelt = pc.if_else(pc.is_in(lower, _MISSING), None, lower)
    if decimal == ",":
        # A point could be a thousands mark or a decimal one, so it must not pass as either.
        spelt = pc.replace_substring(pc.replace_substring(spelt, ".", "!"), ",", ".")

    def explain(index: int) -> str:
        value, other = texts[index].as_py(), "." if decimal == "," else ","
        if other not in value:
            return (
                f"{value!r} is not a number. Correct the cell or, if it stands for a blank, list "
                "it in data.format.missing."
            )
        return (
            f"{value!r} is not a number. If {other!r} is its decimal mark, set "
            f"data.format.decimal to {other!r}. If it marks thousands, save the file without it."
        )

    return _cast(spelt, pa.float64(), explain)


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
