"""Reads numbers as people write them: `1,479.93`, `1.479,93 €`, `(12)`, `50%` or `TRUE`.

A job reads its files with this, and a model reads the text in a prediction's rows with it too.
"""

import math
import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from rowwise.encoding.transforms import MISSING, missing_numbers

DECIMAL_MARKS = (".", ",")
AMBIGUOUS_NUMBER = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
"""A number whose one mark could be a decimal mark or a thousands mark."""

_LONGEST = 400
_TRUTH_VALUES = {"true": 1.0, "false": 0.0}
_TYPESET = str.maketrans("−–\u00a0\u202f\u2009’，．％－（）", "--   ',.%-()")
_PARTS = re.compile(r"(\D*?)([.,]?\d(?:[\d.,' ]*\d)?[.,]?(?:[eE][-+]?\d+)?)(\D*)")
_NO_CENTS = re.compile(r"(?<=\d[.,])--?(?!\d)")  # As in 12,- €.
_SIGNS = {("", ""): "", ("+", ""): "", ("-", ""): "-", ("", "-"): "-", ("(", ")"): "-"}
_NO_SIGNS = str.maketrans("", "", "+-() ")
_IN_THREES = r"(?!0)\d{1,3}([%s' ])\d{3}(?:\1\d{3})*"
_IN_LAKHS = r"(?!0)\d\d?(?:,\d\d)+,\d{3}"
_DIGITS = {
    ".": re.compile(rf"(?:\d*|{_IN_THREES % ','}|{_IN_LAKHS})(?:\.\d*)?"),
    ",": re.compile(rf"(?:\d*|{_IN_THREES % '.'})(?:,\d*)?"),
}
_AS_PLAIN = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}


class Notation(NamedTuple):
    """How a column was written in the training files. A plainly written column has none."""

    decimal: str | None = None
    """The decimal mark, if the training files settled it."""
    unit: str = ""
    """A currency, `%`, or nothing."""
    has_thousands_points: bool = False
    """Whether `1.479` is 1479. Otherwise it is read as a program would have written it."""
    date_order: str | None = None
    """The order of day, month and year in a column of dates."""


class Amount(NamedTuple):
    """A parsed number, which may have two readings, and the unit written beside it."""

    values: dict[str, float]
    """The value under each decimal mark that the text allows."""
    unit: str = ""


def amount_of(text: str) -> Amount | None:
    """Parse a number, or return None if the text is not one.

    Any word beside the number is returned as its unit, for the caller to judge.
    """
    text = text.translate(_TYPESET).strip()
    if (truth := _TRUTH_VALUES.get(text.lower())) is not None:
        return Amount(dict.fromkeys(DECIMAL_MARKS, truth))
    if text.lower() in MISSING or text.lower().lstrip("+-") in ("inf", "infinity", "nan"):
        return Amount(dict.fromkeys(DECIMAL_MARKS, math.nan))
    if len(text) > _LONGEST:
        return None
    if not (parts := _PARTS.fullmatch(_NO_CENTS.sub("00", text))):
        is_zero = text.count("-") == 1 and is_symbol(unit := text.strip("- "))  # Accounting's "$ -"
        return Amount(dict.fromkeys(DECIMAL_MARKS, 0.0), unit) if is_zero else None
    before, number, after = parts.groups()
    units = before.translate(_NO_SIGNS), after.translate(_NO_SIGNS)
    sign = _SIGNS.get((re.sub(r"[^-+()]", "", before), re.sub(r"[^-+()]", "", after)))
    if sign is None or all(units):
        return None
    digits, _, exponent = number.lower().partition("e")
    unit = "".join(units)
    if unit.isalpha() and unit.isupper() and digits.isdigit() and " " not in before + after:
        return None  # AMD1600 and PEN-006 are codes, not amounts of money.
    power = int(exponent or 0) - 2 * (unit == "%")
    values = {
        mark: float(f"{sign}{digits.translate(_AS_PLAIN[mark])}e{power}")
        for mark, pattern in _DIGITS.items()
        if pattern.fullmatch(digits)
    }
    return Amount(values, unit) if values else None


def lacks_percent_sign(amount: Amount) -> bool:
    """Return whether a value in a column of percentages seems to have lost its % sign.

    There, 0.5 may be a fraction, but 50 is hardly meant as 5000%.
    """
    return not amount.unit and min(map(abs, amount.values.values())) > 1


def is_symbol(unit: str) -> bool:
    """Return whether this is a currency's symbol, such as `€` or `US$`."""
    letters = unit[:-1]
    is_marked = bool(unit) and unicodedata.category(unit[-1]) == "Sc"
    return is_marked and (not letters or (letters.isupper() and len(letters) < 3))


def number_of(value: Any, markers: Collection[str] = (), notation: Notation | None = None) -> float:
    """Return the number in a cell of a prediction's row, or NaN if it is missing.

    Args:
        value: The cell: a number, text or None.
        markers: The texts that stand for a blank.
        notation: How the column was written in the training files.

    Raises:
        ValueError: If the cell is not a number, or is ambiguous.
    """
    if value is None or (isinstance(value, str) and value.strip() in markers):
        return math.nan
    try:
        number = (
            _parse_text(value, notation or Notation()) if isinstance(value, str) else float(value)
        )
    except (TypeError, OverflowError):
        raise ValueError(f"Send a number or null, not {value!r:.80}.") from None
    return math.nan if markers and number in missing_numbers(markers) else number


def _parse_text(text: str, notation: Notation) -> float:
    """Parse a number as a program writes it, or else in the column's notation."""
    amount = amount_of(text) if notation.unit == "%" else None
    if amount and lacks_percent_sign(amount):
        raise ValueError(
            f"{text!r} has no % sign, but the training rows had one. Add it, or send a number."
        )
    if not (notation.has_thousands_points and re.match(AMBIGUOUS_NUMBER, text.strip())):
        with suppress(ValueError):
            return float(text)
    amount = amount_of(text)
    if amount and amount.unit and notation.unit and amount.unit != notation.unit:
        raise ValueError(
            f"{text!r} is not in {notation.unit}, which the training rows used. Convert it."
        )
    if not amount or not (amount.unit in ("", "%", notation.unit) or is_symbol(amount.unit)):
        raise ValueError(f"Send a number or null, not {text!r:.80}.")
    if notation.decimal:
        if notation.decimal not in amount.values:
            raise ValueError(
                f"{text!r} lacks the training rows' decimal mark, {notation.decimal!r}. Send it "
                "as a number."
            )
        return amount.values[notation.decimal]
    first, *others = amount.values.values()
    if others and others != [first]:
        raise ValueError(f"{text!r} could be {first:g} or {others[0]:g}. Send it as a number.")
    return first
