"""Reads a label's cells, as numbers or as one of two classes."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from rowwise_tasks.data import cells
from rowwise_tasks.data.amounts import numbers
from rowwise_tasks.data.notations import Evidence
from rowwise_tasks.spec.data import Data

_REMEDY = "Correct the cell, or remove its row."
_MOST_CLASSES = 10_000
_CLASSES_SHOWN = 10


def numeric(given: pa.Array, evidence: Evidence, missing: Sequence[str], binary: bool) -> pa.Array:
    """Return labels as numbers, which must be finite or, if `binary`, 0 or 1."""

    def explain(index: int) -> str:
        value = cells.text(given[index : index + 1])[0].as_py()
        shown = repr(value) if value else "a blank"
        if not binary:
            return f"A label is a finite number, not {shown}. {_REMEDY}"
        others = "For other labels, set data.positive_label." if value else _REMEDY
        return f"A binary label is 0, 1, true or false, not {shown}. {others}"

    try:
        values = numbers(given, evidence, missing)
    except cells.BadCell as error:
        if binary and "is not a number" in str(error):
            raise cells.BadCell(error.index, explain(error.index)) from None
        raise
    fits = pc.or_(pc.equal(values, 0), pc.equal(values, 1)) if binary else pc.is_valid(values)
    cells.require(fits, explain)
    return values


@dataclass
class Classes:
    """The text labels of a binary task.

    Any label in the training files is negative, unless the spec names it as positive.
    """

    column: str
    positive: set[str]
    negative: set[str]
    seen: set[str] = field(default_factory=set)
    """The labels of the training rows that have been read so far."""
    is_closed: bool = False
    """Whether all training files have been read. From then on, a new label is an error."""

    @classmethod
    def of(cls, data: Data) -> Self | None:
        """Return a spec's classes, or None if it sets no `positive_label`."""
        if data.positive_label is None:
            return None
        return cls(data.label or "", spellings(data.positive_label), spellings(data.negative_label))

    def close_on(self, trained: Collection[str]) -> None:
        """Accept from now on only the labels that a model was trained on, and those listed.

        Checkpoint formats before 5 store no labels, so an empty collection leaves the classes open.
        """
        self.seen, self.is_closed = set(trained), bool(trained)

    def values(self, given: pa.Array, missing: Sequence[str]) -> pa.Array:
        """Return 1 for each positive label and 0 for each negative one.

        Raises:
            BadCell: If a label is blank, is new after training, or looks like a typing error.
        """
        texts = cells.normalized(cells.text(given, missing))
        cells.require(pc.not_equal(texts, ""), lambda _: f"The label is blank. {_REMEDY}")
        if self.is_closed:
            cells.require(
                pc.is_in(texts, pa.array(self.seen | self.positive | self.negative)),
                lambda index: (
                    f"The training rows never had the label {texts[index].as_py()!r}, only "
                    f"{listed(self.seen)}. List it in data.positive_label or data.negative_label."
                ),
            )
        else:
            for label in (
                set(texts.unique().to_pylist()) - self.seen - self.positive - self.negative
            ):
                if _bare(label) == _bare(self.column):
                    detail = "The row repeats the header. Remove that line."
                    raise cells.BadCell(pc.index(texts, label).as_py(), detail)
                if alike := [each for each in self.positive if _bare(each) == _bare(label)]:
                    raise cells.BadCell(
                        pc.index(texts, label).as_py(),
                        f"{label!r} is nearly the positive label {alike[0]!r}. List it in "
                        "data.positive_label or data.negative_label.",
                    )
            self.seen.update(texts.unique().to_pylist())
            if len(self.seen) > _MOST_CLASSES:
                raise cells.BadCell(
                    0,
                    f"The column has over {_MOST_CLASSES:,} labels. Check that data.label names "
                    "the right column.",
                )
        return pc.is_in(texts, pa.array(self.positive)).cast(pa.float64())


def spellings(given: Any) -> set[str]:
    """Return a spec's label, or list of labels, as a set of texts in canonical form."""
    values = [] if given is None else given if isinstance(given, list) else [given]
    return set(
        cells.normalized(pa.array([str(x).strip() for x in values], pa.string())).to_pylist()
    )


def listed(labels: Collection[str]) -> str:
    """Format the first few labels, in sorted order, for a message."""
    more = len(labels) - _CLASSES_SHOWN
    return ", ".join(map(repr, sorted(labels)[:_CLASSES_SHOWN])) + f" and {more} more" * (more > 0)


def _bare(label: str) -> str:
    """Return a label without the differences that are likely to be typing errors."""
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".")
