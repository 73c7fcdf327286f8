"""Decides how each column is written, where text such as `1.479` or `03/04/2024` is ambiguous.

Files are read once, under the likeliest reading, while each column's `Evidence` narrows its
choices. Then `Notations.settle` decides those that are still open, and says whether the files must
be read again.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from rowwise.encoding.dates import DATE_ORDERS
from rowwise.encoding.notation import DECIMAL_MARKS, Notation
from rowwise_tasks.data.cells import BadCell, index_of
from rowwise_tasks.data.sources import BadFile
from rowwise_tasks.spec.data import NotationSpec

Setting = Literal["decimal", "date_order"]
Readings = Mapping[str, float]
"""A text's value under each choice of a setting that the text allows."""

CHOICES: dict[Setting, tuple[str, ...]] = {
    "decimal": DECIMAL_MARKS,
    "date_order": DATE_ORDERS,
}
_WORDS = {
    ".": "a decimal point",
    ",": "a decimal comma",
    "day_first": "the day first",
    "month_first": "the month first",
    "year_first": "the year first",
}


class Undecided(BadFile):
    """A column has two readings, and neither is the likelier."""

    def __init__(self, column: str, message: str) -> None:
        super().__init__(message)
        self.column = column


class _Doubt(NamedTuple):
    """A cell that has more than one reading."""

    place: str
    text: str
    readings: Readings


@dataclass
class Evidence:
    """What the cells of one column, in one file, have shown of its decimal mark or date order."""

    setting: Setting
    given: str | None = None
    """The choice that the format sets, which no cell may contradict."""
    preferred: str | None = None
    """The choice that the format sets for a file that also has typed cells. It decides only what
    the cells leave open."""
    usual: str | None = None
    """The choice that is usual for this kind of file, if nothing else decides."""
    place: Callable[[int], str] = str
    """Says where in the file one of the cells that are being read is."""
    unit: str = ""
    """The currency or percent sign of the column's numbers, if they have one."""
    is_plain: bool = True
    """Whether every cell is written as a program would write it."""
    has_thousands_points: bool = False
    """Whether some cell uses a point to separate thousands."""
    is_typed: bool = False
    """Whether cells stored as numbers settled the choice, which says nothing of how text is
    written."""
    choices: list[str] = field(init=False)
    """The choices that every cell so far allows. The first is the one in use."""
    doubt: _Doubt | None = None
    """A cell whose value depends on the choice, if one has been seen."""
    _witness: str = ""
    _guessed: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.choices = [self.given] if self.given else list(CHOICES[self.setting])

    @property
    def is_open(self) -> bool:
        """Whether some cell's value still depends on a choice that has not been made."""
        return self.doubt is not None and self._differ(self.doubt.readings)

    @property
    def shown(self) -> str | None:
        """The only choice that the column's text allows, or None."""
        return None if self.is_typed or self.choices[1:] else self.choices[0]

    def see(self, text: str, readings: Readings, index: Callable[[], int]) -> None:
        """Narrow the choices to those that this cell allows. `index` finds the cell."""
        if len(left := [x for x in self.choices if x in readings]) < len(self.choices):
            if not left:
                raise BadCell(index(), self._contradiction(text, next(iter(readings))))
            self.choices, self._witness = left, f"{text!r} has"
        if self._differ(readings) and not self.is_open:
            self.doubt = _Doubt(self.place(index()), text, readings)

    def see_typed(self) -> None:
        """Record that the file stores some cells as fractions, which are read with a point."""
        if self.choices == [","]:
            raise BadCell(
                0,
                "Some cells are numbers, and some are text with a decimal comma. Write the "
                "column one way.",
            )
        self.choices, self._witness, self.is_typed = ["."], "other cells have", True

    def choose(self) -> str:
        """Return the choice to read the latest cells with, and remember it if it is a guess."""
        if self.is_open:
            self._guessed.add(self.choices[0])
        return self.choices[0]

    def read(self, texts: pa.Array, readings_of: Callable[[str], Readings]) -> pa.Array:
        """Return the texts' values, parsing each distinct text once.

        `readings_of` raises `ValueError` for a text that it cannot parse.
        """
        coded, choices = texts.dictionary_encode(), list(self.choices)
        values = np.empty((len(choices), len(coded.dictionary)))
        for number, scalar in enumerate(coded.dictionary):
            index = partial(index_of, texts, text := scalar.as_py())
            try:
                readings = readings_of(text)
            except ValueError as error:
                raise BadCell(index(), str(error)) from None
            self.see(text, readings, index)
            values[:, number] = [readings.get(choice, 0) for choice in choices]
        return pa.array(values[choices.index(self.choose())]).take(coded.indices)

    def fix(self, choice: str) -> bool:
        """Settle on a choice, and return whether some cells were read with another."""
        was_wrong = bool(self._guessed - {choice})
        self.choices, self._guessed = [choice], set()
        self.is_plain &= choice == "."
        return was_wrong

    def _differ(self, readings: Readings) -> bool:
        return len(self.choices) > 1 and len({str(readings[x]) for x in self.choices}) > 1

    def _contradiction(self, text: str, needed: str) -> str:
        has, setting = f"{text!r} has {_WORDS[needed]}", f"data.format.{self.setting}"
        if self.given:
            return f"{has}, but {setting} is {self.given!r}. Correct the cell, or that setting."
        return f"{has}, but {self._witness} {_WORDS[self.choices[0]]}. Write the column one way."


FileEvidence = dict[tuple[str, Setting], Evidence]
"""One file's evidence, by column and setting."""


class Notations:
    """The evidence of a set of files, which decides how their ambiguous columns are read.

    If a column's own cells do not decide, the other columns of its file do, then the same column in
    other files, and then what is `known` of it from the spec.
    """

    def __init__(self, known: Mapping[str, NotationSpec] | None = None) -> None:
        self._known = known or {}
        self._files: dict[Hashable, FileEvidence] = {}
        self._settled: dict[tuple[str, Setting], str] = {}
        self.notes: dict[tuple[str, Setting], str] = {}
        """For each column that was read by a guess, a warning that says what the guess was."""

    def of_file(self, key: Hashable) -> FileEvidence:
        """Return the evidence of the file with this key, which is empty at first."""
        return self._files.setdefault(key, {})

    def settle(self, is_whole: bool = True) -> bool:
        """Decide every open column, and return whether the files must be read again.

        Args:
            is_whole: Whether all rows were seen. If not, nothing is refused or noted, since later
                rows may well decide.

        Raises:
            Undecided: If a column has two readings, and neither is the likelier.
        """
        for key, evidence, _ in self._all():
            if evidence.shown and not evidence.given:  # A file's own setting is for it alone.
                self._settled.setdefault(key, evidence.shown)
        beside = {id(evidence): _agreed(file, evidence) for _, evidence, file in self._all()}
        must_read_again = False
        # Columns that their own file decides go first, as they can then decide for other files.
        for key, evidence, _ in sorted(self._all(), key=lambda x: not beside[id(x[1])]):
            if evidence.is_open:
                choice = self._decide(key, evidence, beside[id(evidence)], is_whole)
                must_read_again |= evidence.fix(choice)
            elif evidence.doubt:
                must_read_again |= evidence.fix(evidence.choices[0])
        return must_read_again

    def learned(self) -> dict[str, Notation]:
        """Return the notations for a model to keep, by column. Plain columns need none."""
        by_column: dict[str, dict[str, Any]] = {}
        for (column, setting), evidence, _ in self._all():
            if not evidence.is_plain or column in self._known:
                choice = evidence.given or self._elsewhere((column, setting))
                fields = by_column.setdefault(column, {})
                choice = fields[setting] = fields.get(setting) or choice
                fields["unit"] = fields.get("unit") or evidence.unit
                if choice == "," and (evidence.has_thousands_points or not evidence.given):
                    fields["has_thousands_points"] = True
        return {column: Notation(**fields) for column, fields in by_column.items()}

    def _all(self) -> Iterator[tuple[tuple[str, Setting], Evidence, FileEvidence]]:
        return ((*item, file) for file in self._files.values() for item in file.items())

    def _elsewhere(self, key: tuple[str, Setting]) -> str | None:
        """Return a column's choice in other files, or else in the spec."""
        return self._settled.get(key) or getattr(self._known.get(key[0]), key[1], None)

    def _decide(
        self, key: tuple[str, Setting], evidence: Evidence, beside: str | None, is_whole: bool
    ) -> str:
        """Choose a reading for an open column. `beside` is the choice of its file's others."""
        if evidence.preferred:
            self._settled.setdefault(key, evidence.preferred)
            return evidence.preferred
        elsewhere = self._elsewhere(key)
        if elsewhere in evidence.choices and beside in (None, elsewhere):
            return elsewhere
        assert evidence.doubt
        place, text, readings = evidence.doubt
        ways = {x: _described(readings[x], key[1]) for x in evidence.choices}
        said = f"{place}, column {key[0]!r}: {text!r} could be {' or '.join(ways.values())}"
        fix = f"data.format.{key[1]} to " + ", or ".join(f"{x!r} for {ways[x]}" for x in ways)
        choice = beside or _likelier(text, evidence)
        if not is_whole:
            return choice or evidence.choices[0]
        if choice is None:
            raise Undecided(key[0], f"{said}, and no other cell tells which. Set {fix}.")
        self.notes.setdefault(key, f"{said}. It is read as {ways[choice]}. To be sure, set {fix}.")
        self._settled.setdefault(key, choice)
        return choice


def as_known(notations: Mapping[str, Notation]) -> dict[str, dict[str, str]]:
    """Convert a model's notations to a spec's `data.notations`."""
    known: dict[str, dict[str, str]] = {
        column: {key: value for key in CHOICES if (value := getattr(notation, key))}
        for column, notation in notations.items()
    }
    return {column: fields for column, fields in known.items() if fields}


def _agreed(file: FileEvidence, evidence: Evidence) -> str | None:
    """Return the choice of a file's settled columns, if they all made the same one."""
    if not evidence.is_open:
        return None
    shown = {x.shown for x in file.values() if x.setting == evidence.setting and x.shown}
    if evidence.doubt and "." in evidence.doubt.text and evidence.usual == ".":
        shown.discard(",")  # Where commas delimit, a quoted "3,5" is as likely to be two ids.
    return shown.pop() if len(shown) == 1 else None


def _described(value: float, setting: Setting) -> str:
    return (
        f"{value:.15g}"
        if setting == "decimal"
        else f"{datetime.fromtimestamp(value, UTC):%Y-%m-%d}"
    )


def _likelier(text: str, evidence: Evidence) -> str | None:
    """Return the reading that is far more usual than the others, if there is one."""
    if evidence.setting == "decimal":
        return "." if "." in text else evidence.usual
    others = [x for x in evidence.choices if x != "year_first"]
    return others[0] if len(others) == 1 else None
