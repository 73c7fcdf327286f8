"""Reads a label's cells, as numbers or as one of two classes."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise_tasks.data import cells
from rowwise_tasks.data.amounts import numbers
from rowwise_tasks.data.notations import Evidence
from rowwise_tasks.spec.data import Data, LabelSpec
from rowwise_tasks.spec.fields import Path

_REMEDY = "Correct the cell, or remove its row."
_MOST_CLASSES = 10_000
_CLASSES_SHOWN = 10


def _numeric(
    given: pa.Array, evidence: Evidence, missing: Sequence[str], label: "Label"
) -> pa.Array:
    """Return labels as numbers, which must be finite or, if the label is binary, 0 or 1."""
    binary = label.is_binary

    def explain(index: int) -> str:
        value = cells.text(given[index : index + 1])[0].as_py()
        shown = repr(value) if value else "a blank"
        if not binary:
            return f"A label is a finite number, not {shown}. {_REMEDY}"
        others = f"For other labels, set {label.section}.positive_label." if value else _REMEDY
        return f"A binary label is 0, 1, true or false, not {shown}. {others}"

    try:
        values = numbers(given, evidence, missing)
    except cells.BadCell as error:
        if binary and "is not a number" in str(error):
            raise cells.BadCell(error.index, explain(error.index)) from None
        raise
    fits = pc.or_(pc.equal(values, 0), pc.equal(values, 1)) if binary else pc.is_valid(values)
    cells.require(pc.or_kleene(fits, pc.is_null(values)) if label.may_be_blank else fits, explain)
    return values


@dataclass
class Classes:
    """The text labels of a binary task.

    Any label in the training files is negative, unless the spec names it as positive.
    """

    column: str
    positive: set[str]
    negative: set[str]
    section: str = "data"
    """The part of the spec that lists them, for messages."""
    seen: set[str] = field(default_factory=set)
    """The labels of the training rows that have been read so far."""
    is_closed: bool = False
    """Whether all training files have been read. From then on, a new label is an error."""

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
        lists = f"{self.section}.positive_label or {self.section}.negative_label"
        if self.is_closed:
            cells.require(
                pc.is_in(texts, pa.array(self.seen | self.positive | self.negative)),
                lambda index: (
                    f"The training rows never had the label {texts[index].as_py()!r}, only "
                    f"{listed(self.seen)}. List it in {lists}."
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
                        f"{label!r} is nearly the positive label {alike[0]!r}. List it in {lists}.",
                    )
            self.seen.update(texts.unique().to_pylist())
            if len(self.seen) > _MOST_CLASSES:
                raise cells.BadCell(
                    0,
                    f"The column has over {_MOST_CLASSES:,} labels. Check that the spec names "
                    "the right column.",
                )
        return pc.is_in(texts, pa.array(self.positive)).cast(pa.float64())


class Label(NamedTuple):
    """A label's column, and how its cells are read."""

    column: str
    is_binary: bool = False
    classes: Classes | None = None
    """Its text labels, if the spec sets `positive_label`."""
    path: Path = ("data",)
    """The section of the spec that has its settings."""

    @classmethod
    def all_of(cls, data: Data) -> tuple["Label", ...]:
        """Return a spec's labels, in the order of the model's scores."""

        def label(path: Path, column: str, spec: LabelSpec) -> "Label":
            plain = cls(column, spec.task == "binary", None, path)
            if spec.positive_label is None:
                return plain
            texts = spellings(spec.positive_label), spellings(spec.negative_label)
            return plain._replace(classes=Classes(column, *texts, plain.section))

        return tuple(label(path, *each) for path, each in data.label_specs.items())

    @property
    def section(self) -> str:
        """The section's name in messages."""
        return ".".join(map(str, self.path))

    @property
    def may_be_blank(self) -> bool:
        """Whether a row may lack the label, as it may one of `data.labels`."""
        return len(self.path) > 1

    @property
    def key(self) -> str:
        """Its key in `Encoder.classes`. A single label's column may be renamed in a warm start."""
        return self.column if self.may_be_blank else ""

    def values(self, given: pa.Array, evidence: Evidence, missing: Sequence[str]) -> pa.Array:
        """Return the cells as numbers, with a null for each blank that is allowed."""
        if self.classes is None:
            return _numeric(given, evidence, missing, self)
        if not self.may_be_blank:
            return self.classes.values(given, missing)
        rows = np.flatnonzero(pc.not_equal(cells.text(given, missing), ""))
        values = np.full(len(given), np.nan)
        with cells.within(rows):
            values[rows] = self.classes.values(given.take(rows), missing)
        return pa.array(values, from_pandas=True)


def close(labels: Iterable[Label], trained: Mapping[str, Collection[str]]) -> None:
    """Accept from now on only the text labels that a model was trained on, and those listed."""
    for label in labels:
        if label.classes:
            label.classes.close_on(trained.get(label.key, ()))


def seen(labels: Iterable[Label]) -> dict[str, Sequence[str]]:
    """Return the text labels that have been read so far, as `Encoder.classes` keeps them."""
    return {label.key: sorted(label.classes.seen) for label in labels if label.classes}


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
