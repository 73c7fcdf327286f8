"""Reads a column's cells as numbers."""

import re
from collections.abc import Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from rowwise.encoding.notation import AMBIGUOUS_NUMBER, amount_of, is_symbol, lacks_percent_sign
from rowwise.encoding.transforms import MISSING, missing_numbers
from rowwise_tasks.data import cells, locales
from rowwise_tasks.data.notations import Evidence, Readings

_WITH_A_WORD = re.compile(r"[-\d.,]+ [^\W\d]{1,4}|[^\W\d]{1,3}(\. [\d.,]+| \d+[.,][\d.,]+)")
"""Matches a number with a short word as its unit, such as `12 kg` or `Rs. 105`, but not a name such
as `Zone 3`."""


def numbers(given: pa.Array, evidence: Evidence, missing: Sequence[str] = ()) -> pa.Array:
    """Return cells as float64, with null where a value is missing, NaN or infinite.

    Args:
        given: The cells, as text or as a numeric type.
        evidence: What is known of the column's decimal mark and unit. These cells add to it.
        missing: Further texts that stand for a missing value.

    Raises:
        BadCell: If a cell is not a number, or is written differently from the others.
    """
    if cells.is_number(given.type):
        values = given.cast(pa.float64(), safe=False)
    else:
        texts = cells.text(given, missing)
        if (values := _plain(texts, evidence)) is None:
            values = evidence.read(texts, partial(_readings, evidence))
    is_known = pc.is_finite(values)
    if marks := missing_numbers(missing):
        is_known = pc.and_not(is_known, pc.is_in(values, pa.array(marks)))
    return pc.if_else(is_known, values, None)


def is_amount(text: str) -> bool:
    """Return whether a text is meant as a number or a missing one, even in an unknown unit."""
    if (amount := amount_of(text)) is None:
        return False
    return _is_unit(amount.unit) or _WITH_A_WORD.fullmatch(text) is not None


def _plain(texts: pa.Array, evidence: Evidence) -> pa.Array | None:
    """Return the values if all are bare numbers with at most a decimal mark, and otherwise None.

    This is the fast path: Arrow parses such numbers many times faster than Python does.
    """
    if evidence.unit == "%":
        return None
    lower = pc.utf8_lower(texts)
    present = pc.if_else(pc.is_in(lower, pa.array(MISSING)), None, lower)
    for mark in evidence.choices:
        pointed = present
        if mark == ",":  # A point must not pass for the decimal mark.
            pointed = pc.replace_substring(pc.replace_substring(present, ".", "!"), ",", ".")
        try:
            values = pointed.cast(pa.float64())
        except pa.ArrowInvalid:
            continue
        if evidence.choices == ["."] or not len(
            marked := texts.filter(pc.match_substring(texts, mark))
        ):
            return values
        # One cell is enough: the first that has only this reading, or else any.
        telling = pc.index(pc.match_substring_regex(marked, AMBIGUOUS_NUMBER), False).as_py()
        text = marked[max(0, telling)].as_py()
        readings = amount.values if (amount := amount_of(text)) else {mark: 0.0}
        evidence.see(text, readings, partial(cells.index_of, texts, text))
        evidence.is_plain &= mark == "."
        return values if evidence.choose() == mark else None
    return None


def _is_unit(unit: str) -> bool:
    return unit in ("", "%") or is_symbol(unit) or unit in locales.currencies()


def _readings(evidence: Evidence, text: str) -> Readings:
    """Return a text's value under each decimal mark that it allows, and record its unit."""
    amount = amount_of(text)
    if amount and not _is_unit(amount.unit):
        raise ValueError(
            f"{text!r} is not a number, as {amount.unit!r} is not a known currency. Remove that "
            "unit."
        )
    if amount is None:
        raise ValueError(
            f"{text!r} is not a number. Correct the cell or, if it stands for a blank, list it in "
            "data.format.missing."
        )
    evidence.unit = evidence.unit or amount.unit
    if amount.unit and amount.unit != evidence.unit:
        raise ValueError(f"{text!r} is not in {evidence.unit}, as other cells are. Use one unit.")
    if evidence.unit == "%" and lacks_percent_sign(amount):
        raise ValueError(f"{text!r} has no % sign, and other cells have. Write them one way.")
    evidence.has_thousands_points |= "." in text and evidence.choices == [","]
    evidence.is_plain &= not (amount.unit or "," in text or "." not in amount.values)
    return amount.values
