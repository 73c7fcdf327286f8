"""Settles how each column is written, where text such as `1.479` or `03/04/2024` leaves it open.

Files are read once, under the likeliest reading, while each column's `Evidence` narrows. Then
`Notations.settle` decides what is still open, and says whether the files must be read again.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from rowwise.encoding.notation import DECIMAL_MARKS, Notation
from rowwise_tasks.data.cells import BadCell, index_of
from rowwise_tasks.data.sources import BadFile
from rowwise_tasks.spec.data import NotationSpec

Setting = Literal["decimal", "date_order"]
Readings = Mapping[str, float]
"""A text's value under each choice of a setting that the text allows."""

CHOICES: dict[Setting, tuple[str, ...]] = {
    "decimal": DECIMAL_MARKS,
    "date_order": ("day_first", "month_first", "year_first"),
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
    """What the cells of one column, in one file, have shown of its notation."""

    setting: Setting
    given: str | None = None
    """The format's own value, which no cell may contradict."""
    preferred: str | None = None
    """The format's value for a file that has typed cells too. It only settles what is open."""
    usual: str | None = None
    """What the kind of file suggests, if nothing else tells."""
    place: Callable[[int], str] = str
    """Names the place of a cell among those that are being read."""
    unit: str = ""
    is_plain: bool = True
    """Whether every cell is written as a program would write it."""
    has_thousands_points: bool = False
    is_typed: bool = False
    """Whether stored numbers settled it, which says nothing of how text is written."""
    choices: list[str] = field(init=False)
    """Those that every cell so far allows. The first is the one in use."""
    doubt: _Doubt | None = None
    _witness: str = ""
    _guessed: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.choices = [self.given] if self.given else list(CHOICES[self.setting])

    @property
    def is_open(self) -> bool:
        return self.doubt is not None and self._differ(self.doubt.readings)

    @property
    def shown(self) -> str | None:
        """The one choice that the column's text leaves, if it does."""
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
        """The file stores some of the column's cells as fractions, which are read with a point."""
        if self.choices == [","]:
            raise BadCell(0, "Some cells are numbers, and some are text with a decimal comma.")
        self.choices, self._witness, self.is_typed = ["."], "other cells have", True

    def choose(self) -> str:
        """The choice to read the cells that were just seen with."""
        if self.is_open:
            self._guessed.add(self.choices[0])
        return self.choices[0]

    def read(self, texts: pa.Array, readings_of: Callable[[str], Readings]) -> pa.Array:
        """Parse each distinct text once. `readings_of` raises `ValueError` for a bad one."""
        coded, choices = texts.dictionary_encode(), list(self.choices)
        found = np.empty((len(choices), len(coded.dictionary)))
        for number, scalar in enumerate(coded.dictionary):
            index = partial(index_of, texts, text := scalar.as_py())
            try:
                readings = readings_of(text)
            except ValueError as error:
                raise BadCell(index(), str(error)) from None
            self.see(text, readings, index)
            found[:, number] = [readings.get(choice, 0) for choice in choices]
        return pa.array(found[choices.index(self.choose())]).take(coded.indices)

    def fix(self, choice: str) -> bool:
        """Keep to this choice. Returns whether some cells were read with another."""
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
"""By column and setting."""


class Notations:
    """The evidence of a set of files.

    A column that its own cells leave open goes by, in turn: the other columns of its file, the
    same column in other files, and what is `known` of it.
    """

    def __init__(self, known: Mapping[str, NotationSpec] | None = None) -> None:
        self._known = known or {}
        self._files: dict[Hashable, FileEvidence] = {}
        self._settled: dict[tuple[str, Setting], str] = {}
        self.notes: dict[tuple[str, Setting], str] = {}
        """For each column that was read by a guess, what the guess was."""

    def of_file(self, key: Hashable) -> FileEvidence:
        return self._files.setdefault(key, {})

    def settle(self, is_whole: bool = True) -> bool:
        """Decide what is open. Returns whether the files must be read again.

        Args:
            is_whole: Whether all rows were seen. If not, nothing is refused, and nothing noted,
                since later rows may well settle it.
        """
        for key, evidence, _ in self._all():
            if evidence.shown and not evidence.given:  # A file's own setting is for it alone.
                self._settled.setdefault(key, evidence.shown)
        beside = {id(evidence): _agreed(file, evidence) for _, evidence, file in self._all()}
        must_read_again = False
        # Those that their own file tells about go first, as they can then tell other files.
        for key, evidence, _ in sorted(self._all(), key=lambda x: not beside[id(x[1])]):
            if evidence.is_open:
                choice = self._decide(key, evidence, beside[id(evidence)], is_whole)
                must_read_again |= evidence.fix(choice)
            elif evidence.doubt:
                must_read_again |= evidence.fix(evidence.choices[0])
        return must_read_again

    def learnt(self) -> dict[str, Notation]:
        """For a model to keep."""
        found: dict[str, dict[str, Any]] = {}
        for (column, setting), evidence, _ in self._all():
            if not evidence.is_plain or column in self._known:
                choice = evidence.given or self._elsewhere((column, setting))
                fields = found.setdefault(column, {})
                choice = fields[setting] = fields.get(setting) or choice
                fields["unit"] = fields.get("unit") or evidence.unit
                if choice == "," and (evidence.has_thousands_points or not evidence.given):
                    fields["has_thousands_points"] = True
        return {column: Notation(**fields) for column, fields in found.items()}

    def _all(self) -> Iterator[tuple[tuple[str, Setting], Evidence, FileEvidence]]:
        return ((*item, file) for file in self._files.values() for item in file.items())

    def _elsewhere(self, key: tuple[str, Setting]) -> str | None:
        return self._settled.get(key) or getattr(self._known.get(key[0]), key[1], None)

    def _decide(
        self, key: tuple[str, Setting], evidence: Evidence, beside: str | None, is_whole: bool
    ) -> str:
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
        mend = f"data.format.{key[1]} to " + ", or ".join(f"{x!r} for {ways[x]}" for x in ways)
        choice = beside or _likelier(text, evidence)
        if not is_whole:
            return choice or evidence.choices[0]
        if choice is None:
            raise Undecided(key[0], f"{said}, and no other cell tells which. Set {mend}.")
        self.notes.setdefault(key, f"{said}. It is read as {ways[choice]}. To be sure, set {mend}.")
        self._settled.setdefault(key, choice)
        return choice


def as_known(learnt: Mapping[str, Notation]) -> dict[str, dict[str, str]]:
    """A model's notations, as a spec's `data.notations`."""
    known: dict[str, dict[str, str]] = {
        column: {key: value for key in CHOICES if (value := getattr(notation, key))}
        for column, notation in learnt.items()
    }
    return {column: fields for column, fields in known.items() if fields}


def _agreed(file: FileEvidence, evidence: Evidence) -> str | None:
    """The choice of the file's settled columns, if they all made the same."""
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
    """The reading that is far more usual than the others, if there is one."""
    if evidence.setting == "decimal":
        return "." if "." in text else evidence.usual
    others = [x for x in evidence.choices if x != "year_first"]
    return others[0] if len(others) == 1 else None
