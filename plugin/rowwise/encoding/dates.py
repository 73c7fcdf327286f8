"""Reads dates as people and programs write them, as seconds since 1970. No zone means UTC."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import Any

import numpy as np

from rowwise.encoding.notation import Notation, number_of
from rowwise.encoding.transforms import MISSING, TIME_UNITS

Readings = Mapping[str, float]
"""A date's seconds under each order of day, month and year that makes it valid."""
Months = Callable[[], Mapping[str, int]]
"""Gives each month's number by its names, in lower case."""

NOT_FROM_1970 = (
    "{!r:.80} is not a time in seconds or milliseconds since 1970. Write it as such a number, or "
    "as a date such as 2024-12-31 23:59."
)
DATE_ORDERS = ("day_first", "month_first", "year_first")
_MONTHS = "january february march april may june july august september october november december"
_LONGEST = 100
NUMBER = r"^[-+]?([0-9]+[.,]?|[.,][0-9])[0-9]*([eE][-+]?[0-9]+)?$"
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
NO_TIME = (
    "{!r} is not a date or time. Write it as a number, or as a date such as 2024-12-31, "
    "31/12/2024 or 31 Dec 2024 23:59, with any zone as in +01:00."
)
_FIRST_OF_LAST_CENTURY = 69
"""The first two-digit year that is read as 19xx, as in POSIX."""


def english_months() -> dict[str, int]:
    """Return each month's number by its full and short names, in lower case."""
    numbered = {name: number for number, name in enumerate(_MONTHS.split(), 1)}
    return numbered | {name[:3]: number for name, number in numbered.items()} | {"sept": 9}


def counts_from_1970(numbers: Any) -> Any:
    """Return whether numbers are seconds since 1970, or thousandths of them, from 1973 to 2100.

    A date that is written as digits, such as 20241231, is outside that range.
    """
    seconds = numbers / 1000.0 ** np.searchsorted(TIME_UNITS, numbers, "right")
    return (seconds >= 1e8) & (seconds < 4.1e9)


def time_of(value: Any, markers: Collection[str], notation: Notation | None) -> float:
    """Return the time in a cell of a prediction's row: a number as it is, or a date's seconds.

    Raises:
        ValueError: If the cell is no time, or is a date that the model's `notation` leaves open.
    """
    text = value.isoformat() if isinstance(value, date) else value
    text = str(text) if isinstance(value, np.datetime64) else text
    if not isinstance(text, str) or re.match(NUMBER, text := text.strip()):
        if not (
            math.isnan(number := number_of(value, markers, notation)) or counts_from_1970(number)
        ):
            raise ValueError(NOT_FROM_1970.format(value))
        return number
    if text in markers or text.lower() in (*MISSING, "nat"):
        return math.nan
    readings = readings_of(text)
    if notation and notation.date_order and notation.date_order in readings:
        return readings[notation.date_order]
    if len(set(readings.values())) > 1:
        raise ValueError(f"{text!r} could be more than one date. Write it as in 2024-12-31 23:59.")
    return next(iter(readings.values()))


def readings_of(text: str, months: Months = english_months) -> Readings:
    """Return a date's seconds since 1970 under each order that makes it valid."""
    with suppress(ValueError):
        moment = datetime.fromisoformat(text.replace("/", "-", 2))
        return dict.fromkeys(DATE_ORDERS, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    day, seconds = text, 0.0
    with suppress(ValueError):
        if len(text) < _LONGEST and (clock := _CLOCK.search(text)):
            day, seconds = (
                f"{text[: clock.start()]} {clock['year'] or ''} {text[clock.end() :]}",
                _seconds(clock),
            )
        if len(text) < _LONGEST and (days := _days(day, months)):
            return {order: start + seconds for order, start in days.items()}
    raise ValueError(NO_TIME.format(text))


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
def _days(text: str, months: Months) -> Readings:
    """Return the start of a day under each order that gives a real date."""
    starts = {}
    for order, year, month, day in _arrangements(
        re.findall(r"\d+|[^\W\d]+", _FILLERS.sub(" ", text))
    ):
        with suppress(ValueError):
            if len(year) in (2, 4) and len(day) < 3:
                century = (len(year) == 2) * (2000 if int(year) < _FIRST_OF_LAST_CENTURY else 1900)
                number = int(month) if month.isdigit() else months().get(month.lower(), 0)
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
        yield from ((order, third, first, second) for order in DATE_ORDERS)
    elif len(first) == 4:
        yield from ((order, first, second, third) for order in DATE_ORDERS)
    elif not second.isdigit():
        yield from ((order, third, second, first) for order in DATE_ORDERS)
    else:
        yield "day_first", third, second, first
        yield "month_first", third, first, second
        yield "year_first", first, second, third
