"""Reads a column's cells as times: numbers as they are, and dates as seconds since 1970."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise.encoding.dates import (
    DATE_ORDERS,
    NO_TIME,
    NOT_FROM_1970,
    NUMBER,
    counts_from_1970,
    readings_of,
)
from rowwise.encoding.transforms import MISSING
from rowwise_tasks.data import cells, locales
from rowwise_tasks.data.amounts import numbers
from rowwise_tasks.data.notations import Evidence, Readings


def times(given: pa.Array, order: Evidence, decimal: Evidence, kinds: list[bool]) -> pa.Array:
    """Return cells as times: numbers as they are, and dates as seconds. No zone means UTC.

    Args:
        given: The cells.
        order: The evidence for the column's date order.
        decimal: The evidence for its decimal mark.
        kinds: A list shared by all files, in which the first call records whether times are
            numbers. A number's unit is unknown, so it cannot be compared with a date.
    """
    is_number = pa.repeat(True, len(given))
    if not cells.is_number(given.type):
        given = cells.text(given)
        cells.require(pc.not_equal(given, ""), _no_time)
        is_number = pc.match_substring_regex(given, NUMBER)
    kinds[:] = kinds or is_number[:1].to_pylist()

    def explain(index: int) -> str:
        if is_number[index].as_py() or is_date(text := given[index].as_py()):
            return "Some times are numbers and some are dates. Write them one way, in all files."
        return NO_TIME.format(text)

    cells.require(pc.equal(is_number, any(kinds)), explain)
    values = numbers(given, decimal) if is_number.false_count == 0 else _dates(given, order)
    cells.require(pc.is_valid(values), _no_time)
    return values


def times_or_blanks(
    given: pa.Array, order: Evidence, decimal: Evidence, missing: Sequence[str]
) -> pa.Array:
    """Return cells as `times` does, but with nulls for blanks. A number must count from 1970."""
    texts = cells.text(given, missing)
    rows = np.flatnonzero(pc.invert(pc.is_in(pc.utf8_lower(texts), pa.array(MISSING))))
    values, place = np.full(len(given), np.nan), order.place
    order.place = lambda index: place(int(rows[index]))
    if len(rows):
        with cells.within(rows):
            values[rows] = times(texts.take(rows), order, decimal, kinds := list[bool]())
            is_time = counts_from_1970(values[rows]) | (not any(kinds))
            cells.require(pa.array(is_time), lambda i: NOT_FROM_1970.format(texts[rows[i]].as_py()))
    return pa.array(values, from_pandas=True)


def is_date(text: str) -> bool:
    """Return whether a text is a date, and not merely a number."""
    with suppress(ValueError):
        return not re.match(NUMBER, text) and bool(_readings(text))
    return False


def _no_time(_: int) -> str:
    return "Each row needs a time. Fill the cell in."


def _dates(texts: pa.Array, order: Evidence) -> pa.Array:
    for zone in (None, "UTC"):  # Arrow parses ISO 8601 many times faster.
        with suppress(pa.ArrowInvalid):
            nanoseconds = texts.cast(pa.timestamp("ns", zone)).cast(pa.int64())
            return pc.divide(nanoseconds.cast(pa.float64(), safe=False), 1e9)
    values = order.read(texts, _readings)
    order.is_plain &= order.choices == list(DATE_ORDERS) and not order.doubt
    return values


def _readings(text: str) -> Readings:
    return readings_of(text, locales.months)
