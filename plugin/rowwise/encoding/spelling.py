"""The different ways in which programs write the same id, such as `42` and `42.0`.

The Arrow and TensorFlow code uses these patterns too.
"""

import math
import re
from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

WHOLE = r"^-?[0-9]+$"
WHOLE_WITH_POINT = r"^(-?[0-9]+)\.0$"
TRUTHS = ("true", "false")
ZERO_TIME_SUFFIX = r"( 00:00:00)?(\.0+)?$"
"""The trailing zeros of a timestamp, which pandas leaves out of a CSV file."""
_TIMESTAMP = re.compile(r"([0-9-]{10} [0-9:]{8})(?:\.([0-9]+))?([-+][0-9:]{5})?")
_MAX_DECIMAL_PLACES = 18
STORED_TYPES = (date, time, timedelta, Decimal, UUID, bytes)
"""The types of cell that Parquet has and JSON lacks."""


def stored_text(value: Any) -> str:
    """Return the id that a value of one of the `STORED_TYPES` has when read from Parquet."""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.hex()
    if isinstance(value, time):
        return value.isoformat("microseconds")
    if isinstance(value, timedelta):  # A count of its own unit. Only pandas' has a choice of them.
        return str(getattr(value, "asm8", np.timedelta64(value)).astype(np.int64))
    if isinstance(value, Decimal):
        return re.sub(ZERO_TIME_SUFFIX, "", f"{value:f}") if value.is_finite() else ""
    return re.sub(ZERO_TIME_SUFFIX, "", str(value))


def normalized(id_: str) -> str:
    """Normalize an id, so that 42.0 becomes 42, and TRUE becomes true."""
    if id_.lower() in TRUTHS:
        return id_.lower()
    return re.sub(WHOLE_WITH_POINT, r"\1", id_) if id_.endswith(".0") else id_


def spellings(value: Any) -> list[str]:
    """Return the ways a file may have written this id, likeliest first. A blank has none."""
    text = _text(value)
    if (lower := text.lower()) in TRUTHS:
        return [text, lower, lower.title(), lower.upper()]
    if text.isascii() and text.removeprefix("-").isdecimal():
        return [text, f"{text}.0"]  # pandas writes 42.0 in any column that has a blank.
    if text.endswith(".0"):
        return [text, normalized(text)]
    if isinstance(value, float | Decimal) and re.fullmatch(r"-?[0-9]+\.[0-9]+", text):
        return [
            text + "0" * zeros for zeros in range(_MAX_DECIMAL_PLACES)
        ]  # As a decimal column has it.
    if timestamp := _TIMESTAMP.fullmatch(text):
        return [text, *_as_in_parquet(*timestamp.groups(""))]
    return [text] if text else []


def _as_in_parquet(seconds: str, fraction: str, zone: str) -> Iterator[str]:
    """Yield the ways in which a timestamp may read from Parquet.

    There it has all the digits of its column's unit, and no colon in its zone.
    """
    for digits in (3, 6, 9):
        if len(fraction.rstrip("0")) <= digits:
            for suffix in (
                (zone.replace(":", ""), "Z") if zone == "+00:00" else [zone.replace(":", "")]
            ):
                yield f"{seconds}.{fraction.ljust(digits, '0')[:digits]}{suffix}"


def _text(value: Any) -> str:
    """Return an id as text, which is empty for a blank."""
    if isinstance(value, np.floating) and not value.is_integer():
        value = float(str(value))  # The shortest digits that its own precision needs.
    elif isinstance(value, np.generic):
        value = value.item()
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, STORED_TYPES):
        return stored_text(value).strip()
    if not isinstance(value, str | int | float):
        raise ValueError(
            f"An id must be text or a number, not {value!r:.80}. Write it as in the training file."
        )
    if isinstance(value, float) and value.is_integer():
        if abs(value) > 2**53:
            raise ValueError(f"{value!r} has lost its last digits. Send the id as text.")
        value = int(value)
    return str(value).strip()
