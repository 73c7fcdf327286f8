"""Decides how a model should use a column: as an id, several ids, a number, or not at all."""

import re
from typing import Literal, NamedTuple

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.dates import counts_from_1970
from rowwise_tasks.data.cells import BadCell
from rowwise_tasks.data.notations import Evidence
from rowwise_tasks.data.times import is_date, times_or_blanks
from rowwise_tasks.suggestion.gains import gains_of
from rowwise_tasks.suggestion.profiles import Profile, evenly

_ID_WORDS = {
    *("id", "ids", "uid", "key", "code", "sku", "zip", "zipcode", "postcode", "user", "item"),
    *("userid", "itemid", "movie", "movieid", "product", "customer", "category", "type"),
}
_AMOUNT_WORDS = {
    *("age", "price", "count", "amount", "total", "num", "n", "hours", "days", "years", "year"),
    *("score", "rate", "weight", "income", "size", "length", "duration", "quantity", "cost"),
    *("gain", "loss", "balance", "revenue", "distance"),
}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "day", "at"}
_FORMATTED = "[^-+0-9.,eE]"
_SEPARATORS = "|;,"
_FEW_VALUES = 12
_NEARLY_ALL = 0.98
_NOTABLE_GAIN = 0.004
_CLEAR_GAIN = 0.03
_ROWS_A_CODE, _ROWS_AN_AMOUNT = 50, 150
_UNCLEAR_TIME = "it is a time, but the hour and weekday of some cells are not certain"


class Use(NamedTuple):
    """How a suggested spec uses one column."""

    kind: Literal["id", "ids", "number", "both", "time", "none"]
    """`both` is a number that is also an id, and `time` gives its hour and weekday."""
    reason: str = ""
    """Why the column is left out, if its kind is `none`."""
    separator: str | None = None
    """What separates the ids in a cell, if its kind is `ids`."""
    is_guess: bool = False
    """Whether an `id` is a column of numbers whose name and spelling do not say that it is one."""

    @property
    def has_table(self) -> bool:
        """Whether the column is looked up in a table."""
        return self.kind in ("id", "ids", "both")

    @property
    def is_numeric(self) -> bool:
        """Whether the column is in `data.numeric`."""
        return self.kind in ("number", "both", "time")


def use_of(column: Profile, label: Array | None) -> Use:
    """Choose a column's use from its name, its cells and, if there is one, the label."""
    filled, words = len(column.filled), _words(column.name)
    if column.distinct < 2 and filled in (0, len(column.texts)):
        return Use("none", "it is constant" if filled else "it is blank")
    if column.is_list:
        has_fractions = column.share_like(r"[0-9]\.[0-9]") > _NEARLY_ALL
        return (
            Use("none", "it holds lists of fractions")
            if has_fractions
            else Use("ids", separator="|")
        )
    if _is_list_of_numbers(column):
        return Use("ids", separator=",")
    if seems_numeric(column) and not _names_a_thing(column.name):
        return _as_bag(column, ";|") or Use(
            "none",
            f"it seems to hold numbers, but not all can be read. "
            f"{column.why_no_numbers.rstrip('.')}",
        )
    if _is_time(column, words):
        is_clear = (
            _has_one_reading(column)
            if column.numbers is None
            else _counts_from_1970(column.present)
        )
        return Use("time") if is_clear else Use("none", _UNCLEAR_TIME)
    if column.numbers is not None and not column.is_whole:
        is_code = _names_a_thing(column.name) and column.share_like(_FORMATTED) > 0
        return Use("id" if is_code else "both" if _marks_a_group(column, label) else "number")
    if (
        filled > _FEW_VALUES
        and column.distinct >= _NEARLY_ALL * filled
        and not _is_amount(column, words, label)
    ):
        exactly = "" if column.distinct == filled else "nearly "
        return _as_bag(column) or Use("none", f"it is {exactly}unique to each row")
    if column.numbers is None:
        return _as_bag(column) or Use("id")
    if (is_id := _is_plainly_an_id(column, words)) is None and _acts_as_an_id(column, label):
        return Use("id", is_guess=True)
    if is_id:
        return Use("id")
    return Use("both") if _marks_a_group(column, label) else _as_number(column)


def seems_numeric(column: Profile) -> bool:
    """Return whether a column that cannot be read as numbers was meant as numbers anyway."""
    if not column.why_no_numbers:
        return False
    share, distinct = column.strays
    if share < 0.05:
        return True
    # It may have many blanks under an unknown marker. Codes with a word among them stay ids.
    is_amount = _words(column.name) & _AMOUNT_WORDS or column.share_like("[0-9][.,][0-9]") > 0.1
    return distinct <= 3 and column.distinct > _FEW_VALUES + distinct and bool(is_amount)


def _is_list_of_numbers(column: Profile) -> bool:
    """Return whether cells such as `103,101,104` are lists of ids, and not large numbers.

    In a list the same few ids recur, and none begins with a zero.
    """
    if column.numbers is None and not column.why_no_numbers:
        return False
    if "ids" in _words(column.name) and column.share_like(","):
        return True
    is_listed = column.share_like(",.*,") > 0.02 and not column.share_like("[^0-9, ]|,0[0-9]")
    return is_listed and _as_bag(column, ",") is not None


def _words(name: str) -> set[str]:
    """Return the lower-case words of a name such as user_id, userId or USER ID."""
    return set(re.findall("[a-z]+", re.sub("([a-z])([A-Z])", r"\1 \2", name).lower()))


def _names_a_thing(name: str) -> bool:
    """Return whether a name ends in a word for ids, as `product_id` but not `product_views`."""
    last = re.findall("[A-Z]?[a-z]+|[A-Z]+", name)[-1:]
    return "".join(last).lower() in _ID_WORDS


def _is_amount(column: Profile, words: set[str], label: Array | None) -> bool:
    """Return whether a column of nearly unique numbers is a quantity, and not a row's id.

    Predicting the label is not enough: a serial number does so too if the file is sorted by label.
    """
    if column.numbers is None or _names_a_thing(column.name):
        return False
    if words & _AMOUNT_WORDS or column.share_like(r"[\p{Sc}%,]"):
        return True
    is_serial = np.ptp(column.present) < 1.5 * len(column.present) or np.all(
        np.diff(column.present) > 0
    )
    return (
        label is not None
        and not is_serial
        and gains_of(column.numbers, label).by_size > _CLEAR_GAIN
    )


def _is_time(column: Profile, words: set[str]) -> bool:
    if column.distinct <= _FEW_VALUES:
        return False
    if column.numbers is None:
        return np.mean(list(map(is_date, evenly(column.filled, 200)))).item() > _NEARLY_ALL
    # Seconds since 1970, digits as in 20241231, or a spreadsheet's days since 1900.
    low, high = column.present.min(), column.present.max()
    if 1e11 < low < high < 4e12 and np.all(column.present % 1000 == 0):
        return True  # Milliseconds, as pandas writes JSON.
    return bool(words & _TIME_WORDS) and (low > 1e7 or 30_000 < low < high < 60_000)


def _has_one_reading(dates: Profile) -> bool:
    """Return whether a job could read every date, with no doubt about which part is the day."""
    order = Evidence("date_order")
    try:
        times_or_blanks(dates.texts, order, Evidence("decimal"), ())
    except BadCell:
        return False
    return not order.is_open


def _counts_from_1970(times: Array) -> bool:
    """Return whether numbers are times since 1970. 2024123123 is more likely a date and an hour."""
    return bool(counts_from_1970(times).all()) and not 1.9e9 < times.max() < 1e11


def _marks_a_group(column: Profile, label: Array | None) -> bool:
    """Return whether a number's exact value says much more about the label than its size does.

    An income that is the same in all rows of one household does.
    """
    if label is None or column.numbers is None or column.distinct <= _FEW_VALUES:
        return False
    by_value, by_size = gains_of(column.numbers, label)
    return by_value > 1.5 * max(by_size, 0) + _CLEAR_GAIN


def _as_number(column: Profile) -> Use:
    """Use whole numbers as quantities and, if they repeat enough to be learned, as ids too.

    They may well be codes, unless their name says otherwise. Then it takes more repeats.
    """
    is_amount = _words(column.name) & _AMOUNT_WORDS
    needed = (_ROWS_AN_AMOUNT if is_amount else _ROWS_A_CODE) * column.distinct
    return Use("both" if column.distinct > 2 and len(column.filled) >= needed else "number")


def _as_bag(column: Profile, separators: str = _SEPARATORS) -> Use | None:
    """Return a multi-valued use, if splitting at a separator leaves far fewer distinct values."""
    for separator in separators:
        is_common = column.share_like(re.escape(separator)) > 0.2
        if is_common and column.pieces(separator) < 0.7 * column.distinct:
            return Use("ids", separator=separator)
    return None


def _is_plainly_an_id(column: Profile, words: set[str]) -> bool | None:
    """Return whether a numeric column holds ids, or None if its name and spelling do not say."""
    if not column.is_whole:
        return False
    if words & {"id", "ids"} or column.share_like("^0[0-9]") or np.abs(column.present).max() > 1e14:
        return True
    if words & _AMOUNT_WORDS or _names_a_thing(column.name):
        return not words & _AMOUNT_WORDS
    return False if column.share_like(r"[\p{Sc}%,]") else None


def _acts_as_an_id(column: Profile, label: Array | None) -> bool:
    """Return whether whole numbers repeat, and relate to the label, more like ids than amounts."""
    _, counts = np.unique(column.present, return_counts=True)
    if label is None or len(counts) <= _FEW_VALUES:
        return False
    assert column.numbers is not None
    by_value, by_size = gains_of(column.numbers, label)
    if counts.mean() >= 2 and by_value > 1.5 * max(by_size, 0) + _NOTABLE_GAIN:
        return True
    # Counts and amounts thin out as they grow. Numbered things come again, in no such order.
    thins_out = counts[: len(counts) // 2].sum() > 0.75 * counts.sum()
    return by_size < _NOTABLE_GAIN and not thins_out and counts.mean() > 3
