"""Finds a spreadsheet's total rows, which would swamp the real rows if they were trained on."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rowwise_tasks.data.cells import holds
from rowwise_tasks.data.sources import BadFile

_WORDS = (
    r"(?i)^\s*((grand|sub|overall)[ -]?)?(totals?|sum|summe|gesamt\w*|totale|totaal|somme|average|"
    r"mean|合计|总计|合計|итого)(\s*:|\s+(general|général|result|for .*|\(.*\)))?\s*$"
)
_ENDS_IN_TOTAL = r"\S Total\s*$"
"""Matches the label of a group's subtotal, but also the name of many a product."""
_FILLERS = {"", "All", "-"}
_FEWEST_ADDENDS = 5
_MOST_JUDGED = 20


class _Edge(NamedTuple):
    """A row that may be a total, usually the file's first or last."""

    place: Callable[[], str]
    cells: list[str]

    @property
    def is_labelled(self) -> bool:
        """Whether a cell has a word such as "Total"."""
        pattern = _WORDS + f"|{_ENDS_IN_TOTAL}" * self.has_a_gap
        return any(re.search(pattern, cell[:100]) for cell in self.cells)

    @property
    def has_a_gap(self) -> bool:
        """Whether a cell is blank or a filler, as a total's ids often are."""
        return not _FILLERS.isdisjoint(self.cells)


class _Sum(NamedTuple):
    """A numeric column's first and last values, and its running total."""

    first: float | None
    last: float | None
    total: float
    addends: int
    """How many values are not 0."""


class Totals:
    """Watches one file's rows for totals.

    A first or last row that is the sum of the others is refused. A row that only looks like a total
    gets a note.
    """

    def __init__(self, name: str, note: Callable[[str, str], None]) -> None:
        self._name, self._note = name, note
        self._edges: list[_Edge] = []
        self._sums: dict[str, _Sum] = {}
        self._places: set[str] = set()

    def see(self, rows: pa.RecordBatch, place: Callable[[int], str]) -> None:
        """Look for the labels of totals in the next rows, whose cells are bytes."""

        def edge(index: int) -> _Edge:
            cells = [column[index].as_py().decode(errors="replace").strip() for column in rows]
            return _Edge(partial(place, index), cells)

        if not len(rows):
            return
        self._edges = [self._edges[0] if self._edges else edge(0), edge(len(rows) - 1)]
        for position, column in enumerate(rows):
            # A quick search spares most columns the pattern.
            if self._places or (position and not any(holds(column, x) for x in (b"otal", b"OTAL"))):
                continue
            labels = pc.match_substring_regex(
                column.view(pa.string()), f"{_WORDS}|{_ENDS_IN_TOTAL}"
            )
            candidates = map(edge, pc.indices_nonzero(labels)[:_MOST_JUDGED].to_pylist())
            if row := next((row for row in candidates if row.has_a_gap), None):
                self._places.add(where := row.place())
                self._note(
                    "total",
                    f"{self._name}, {where}: it has {row.cells[position]!r}, so it may be a total. "
                    "It is read as any other row. If it is a total, remove all such rows.",
                )

    def advice_on(self, place: str) -> str:
        """Return a sentence for the message on a bad cell, if its row looks like a total."""
        is_total = any(edge.is_labelled and edge.place() == place for edge in self._edges)
        return " That row looks like a total." * (is_total or place in self._places)

    def add(self, columns: Mapping[str, pa.Array]) -> None:
        """Add the next rows' numbers to each column's sum."""
        for name, values in columns.items():
            if len(values):
                before = self._sums.get(name, _Sum(values[0].as_py(), None, 0.0, 0))
                total = before.total + (pc.sum(values).as_py() or 0)
                addends = before.addends + pc.not_equal(values, 0).true_count
                self._sums[name] = _Sum(before.first, values[-1].as_py(), total, addends)

    def check(self, label: str | None, id_positions: Sequence[int]) -> None:
        """Refuse a first or last row that sums the others. Call it after all rows are added."""
        for edge, which in zip(self._edges, ("first", "last"), strict=False):
            lacks_an_id = any(edge.cells[x : x + 1] == [""] for x in id_positions)
            for name, sums in self._sums.items():
                value = getattr(sums, which)
                adds_up = value and math.isclose(2 * value, sums.total, rel_tol=1e-4)
                is_suspect = edge.is_labelled or (lacks_an_id and name == label)
                if adds_up and is_suspect and sums.addends >= _FEWEST_ADDENDS:
                    raise BadFile(
                        f"{self._name}, {edge.place()}: its {which} row looks like a total, as "
                        f"its {name!r} is the sum of all the others. Remove that row."
                    )
