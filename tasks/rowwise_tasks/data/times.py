"""Reads a column's cells as times: numbers as they are, and dates as seconds since 1970."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from rowwise_tasks.data import cells, locales
from rowwise_tasks.data.amounts import numbers
from rowwise_tasks.data.notations import CHOICES, Evidence, Readings

_ORDERS = CHOICES["date_order"]
_LONGEST = 100
_NUMBER = r"^[-+]?([0-9]+[.,]?|[.,][0-9])[0-9]*([eE][-+]?[0-9]+)?$"
_CLOCK = re.compile(
    r"(?:T|(?<=/\d{4}):|\b)(?<!/)(?P<hour>\d\d?)(?::(?P<minute>\d\d)|(?= ?[ap]\.? ?m\b))"
    r"(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"(?:\s*(?P<half>[ap])\.? ?m\b\.?)?"
    r"(?:\s*(?:UTC|GMT|Z)\b)?"
    r"(?P<year> \d{4}\b)?"  # As git and `date` write it.
    r"(?:\s*(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?(?:\s*\(.*\)|\s+[a-z]{3,5}$)?)?",
    re.IGNORECASE,
)
_FILLERS = re.compile(
    r"^(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?\b|(?<=\d)(st|nd|rd|th|er)\b"
    r"|\b(at|of|de|uhr|utc|gmt)\b|[年月日]",
    re.IGNORECASE,
)
_NO_TIME = (
    "{!r} is not a date or time. Write it as a number, or as a date such as 2024-12-31, "
    "31/12/2024 or 31 Dec 2024 23:59, with any zone as in +01:00."
)
_FIRST_OF_LAST_CENTURY = 69
"""The first two-digit year that is read as 19xx, as in POSIX."""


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
        is_number = pc.match_substring_regex(given, _NUMBER)
    kinds[:] = kinds or is_number[:1].to_pylist()

    def explain(index: int) -> str:
        if is_number[index].as_py() or is_date(text := given[index].as_py()):
            return "Some times are numbers and some are dates. Write them one way, in all files."
        return _NO_TIME.format(text)

    cells.require(pc.equal(is_number, any(kinds)), explain)
    values = numbers(given, decimal) if is_number.false_count == 0 else _dates(given, order)
    cells.require(pc.is_valid(values), _no_time)
    return values


def is_date(text: str) -> bool:
    """Return whether a text is a date, and not merely a number."""
    with suppress(ValueError):
        return not re.match(_NUMBER, text) and bool(_readings(text))
    return False


def _no_time(_: int) -> str:
    return "Each row needs a time. Fill the cell in."


def _dates(texts: pa.Array, order: Evidence) -> pa.Array:
    for zone in (None, "UTC"):  # Arrow parses ISO 8601 many times faster.
        with suppress(pa.ArrowInvalid):
            nanoseconds = texts.cast(pa.timestamp("ns", zone)).cast(pa.int64())
            return pc.divide(nanoseconds.cast(pa.float64(), safe=False), 1e9)
    values = order.read(texts, _readings)
    order.is_plain &= order.choices == list(_ORDERS) and not order.doubt
    return values


def _readings(text: str) -> Readings:
    """Return a date's seconds since 1970 under each order that makes it valid."""
    with suppress(ValueError):
        moment = datetime.fromisoformat(text.replace("/", "-", 2))
        return dict.fromkeys(_ORDERS, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    day, seconds = text, 0.0
    with suppress(ValueError):
        if len(text) < _LONGEST and (clock := _CLOCK.search(text)):
            day, seconds = (
                f"{text[: clock.start()]} {clock['year'] or ''} {text[clock.end() :]}",
                _seconds(clock),
            )
        if len(text) < _LONGEST and (days := _days(day)):
            return {order: start + seconds for order, start in days.items()}
    raise ValueError(_NO_TIME.format(text))


def _seconds(clock: re.Match[str]) -> float:
    """Return a time of day as seconds from midnight in UTC."""
    hour, minute = int(clock["hour"]), int(clock["minute"] or 0)
    second = float((clock["second"] or "0").replace(",", "."))
    if hour > (12 if clock["half"] else 24) or minute > 59 or second >= 61:
        raise ValueError
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"].lower() == "p")
    offset = 3600 * int(clock["hours"] or 0) + 60 * int(clock["minutes"] or 0)
    return 3600 * hour + 60 * minute + second + (offset if clock["sign"] == "-" else -offset)


@lru_cache(1 << 14)
def _days(text: str) -> Readings:
    """Return the start of a day under each order that gives a real date."""
    starts = {}
    for order, year, month, day in _arrangements(
        re.findall(r"\d+|[^\W\d]+", _FILLERS.sub(" ", text))
    ):
        with suppress(ValueError):
            if len(year) in (2, 4) and len(day) < 3:
                century = (len(year) == 2) * (2000 if int(year) < _FIRST_OF_LAST_CENTURY else 1900)
                number = int(month) if month.isdigit() else locales.months().get(month.lower(), 0)
                start = datetime(century + int(year), number, int(day), tzinfo=UTC)
                starts[order] = start.timestamp()
    return starts


def _arrangements(parts: list[str]) -> Iterator[tuple[str, str, str, str]]:
    """Yield each order with the year, month and day that the parts would be under it."""
    if len(parts) == 2 and max(map(len, filter(str.isdigit, parts)), default=0) == 4:  # A month.
        year, month = parts if parts[0].isdigit() and len(parts[0]) == 4 else parts[::-1]
        parts = [year, month, "1"]
    if len(parts) != 3:
        return
    first, second, third = parts
    if not first.isdigit():
        yield from ((order, third, first, second) for order in _ORDERS)
    elif len(first) == 4:
        yield from ((order, first, second, third) for order in _ORDERS)
    elif not second.isdigit():
        yield from ((order, third, second, first) for order in _ORDERS)
    else:
        yield "day_first", third, second, first
        yield "month_first", third, first, second
        yield "year_first", first, second, third
