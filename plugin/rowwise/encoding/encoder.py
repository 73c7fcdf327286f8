"""Turns raw rows into a model's inputs, with what was fitted on the training rows."""

import json
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.bags import Bags, MultiValued, inputs_of, sequences_of
from rowwise.encoding.dates import time_of
from rowwise.encoding.frames import Row
from rowwise.encoding.notation import Notation, number_of
from rowwise.encoding.numbering import Numbering
from rowwise.encoding.roles import Roles
from rowwise.encoding.spelling import spellings
from rowwise.encoding.transforms import Transform, expanded
from rowwise.encoding.vocabulary import Vocabulary
from rowwise.families.architecture import UNKNOWN_ROW, Architecture, TableShape
from rowwise.families.base import ModelFamily, Side
from rowwise.families.signature import HISTORY
from rowwise.families.tasks import LabelScale, Scale, Task
from rowwise.settings.faults import MOST_FAULTS, Fault

KnownIds = Vocabulary | Numbering
"""The ids that a table knows, by either way of assigning rows to them."""
_FAULTS_SHOWN = 20
_FAULTS_KEPT = MOST_FAULTS + 1
"""One more than an error lists, so that it can say that there are more."""


class BadRows(ValueError):
    """Some rows cannot be encoded. Each of its `faults` has the path (row index, column)."""

    def __init__(self, faults: list[Fault]) -> None:
        shown = faults[:_FAULTS_SHOWN]
        super().__init__(" ".join(f"Row {row}, {column!r}: {why}" for (row, column), why in shown))
        self.faults = faults


@dataclass(frozen=True, eq=False)
class Encoder:
    """The vocabularies and transforms of a model's columns, as fitted before training."""

    features: Mapping[str, str]
    """The table of each id column, in the order of the model's inputs."""
    vocabularies: Mapping[str, KnownIds]
    """The known ids of each table."""
    numeric: Mapping[str, Transform]
    """The transform of each numeric column, in the order of the model's inputs."""
    label: LabelScale
    """The mean and standard deviation of the training labels."""
    multi: Mapping[str, MultiValued] = field(default_factory=dict)
    """How each multi-valued column is read."""
    missing: Sequence[str] = ()
    """The texts that stand for a blank in any column."""
    roles: Roles | None = None
    """The user and item columns, if the spec names them."""
    classes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The text labels of the training rows: under "" for `data.label`, and otherwise by column."""
    notations: Mapping[str, Notation] = field(default_factory=dict)
    """The notation of each column that the training files did not write as plain numbers."""
    history: int = 0
    """The length of `data.history`. If it is set, the last of the features is that sequence."""

    def architecture(
        self, family: ModelFamily, task: Task, widths: Mapping[str, int]
    ) -> Architecture:
        """Return the architecture of a model of these columns. `widths` has each table's width."""
        tables = {
            name: TableShape(known.rows, widths[name]) for name, known in self.vocabularies.items()
        }
        inputs = inputs_of(self.features, self.multi)
        sides = self.sides(self.roles) if self.roles else None
        numbers = {column: transform.width for column, transform in self.numeric.items()}
        named = sequences_of(self.multi), numbers, self.history
        return Architecture(family, task, tables, inputs, sum(numbers.values()), sides, *named)

    def sides(self, roles: Roles) -> tuple[Side, Side]:
        """Divide the model's inputs into the user's and the item's."""
        numeric = dict(zip(self.numeric, self.numeric_widths, strict=True))
        return roles.sides(inputs_of(self.features, self.multi), numeric)

    @property
    def single_valued(self) -> list[str]:
        """The id columns that have one id in a cell."""
        return [column for column in self.features if column not in self.multi]

    def known_in(self, column: str) -> KnownIds:
        """Return the known ids of a column's table."""
        return self.vocabularies[self.features[column]]

    def columns_of(self, names: Collection[str]) -> list[str]:
        """Return these input columns, and the columns that hold the weights of their ids."""
        weights = (how.weight_column for name, how in self.multi.items() if name in names)
        return [*names, *filter(None, weights)]

    def positions_of(self, names: Collection[str]) -> tuple[list[int], list[int]]:
        """Return where these columns are among the id inputs, and among the numeric inputs."""
        ids = [name.partition("\0")[0] for name in inputs_of(self.features, self.multi)]
        numbers = [name for name, how in self.numeric.items() for _ in range(how.width)]
        of_ids, of_numbers = (
            [i for i, x in enumerate(each) if x in names] for each in (ids, numbers)
        )
        return of_ids, of_numbers

    def shares_table(self, column: str) -> bool:
        """Return whether another column reads this column's table."""
        return list(self.features.values()).count(self.features[column]) > 1

    def roles_for(self, item: str) -> Roles:
        """Return the roles for recommending the ids of the column `item`.

        If the spec named no roles, the user is the other single-valued column with the most ids.
        """
        if self.roles:
            if item == self.roles.item:
                return self.roles
            return Roles(self.roles.item if item == self.roles.user else self.roles.user, item)
        others = [column for column in self.single_valued if column != item]
        return Roles(max(others, key=lambda c: len(self.known_in(c)), default=None), item)

    @property
    def numeric_widths(self) -> list[int]:
        """The number of model inputs that each numeric column becomes."""
        return [transform.width for transform in self.numeric.values()]

    def encode(self, rows: Sequence[Row]) -> tuple[Array | Bags, Array]:
        """Return the ids and numeric inputs of rows of JSON values, or raise `BadRows`."""
        faults: list[Fault] = []

        def cells(column: str, parse: Callable[[Row, str], Any]) -> list[Any]:
            values: list[Any] = []
            for index, row in enumerate(rows):
                if len(faults) == _FAULTS_KEPT and (index,) > faults[-1].path:
                    break  # No fault from here on could be among the first.
                try:
                    values.append(parse(row, column))
                except KeyError as missing_key:
                    detail = (
                        f"Add this column, {missing_key.args[0]!r}, to the row. It may be null."
                    )
                    faults.append(Fault((index, missing_key.args[0]), detail))
                except ValueError as error:
                    faults.append(Fault((index, column), str(error)))
                if len(faults) >= _FAULTS_KEPT:
                    faults[:] = sorted(faults)[:_FAULTS_KEPT]
            return values

        parsed = {c: cells(c, self._bag if c in self.multi else self._id) for c in self.features}
        numbers = {column: cells(column, self._number) for column in self.numeric}
        if faults:
            raise BadRows(sorted(faults))
        codes = np.empty((len(rows), len(self.numeric)), np.float32)
        for index, (column, transform) in enumerate(self.numeric.items()):
            codes[:, index] = transform.code(np.array(numbers[column], np.float64))
        ids = self.joined([self._column(column, values) for column, values in parsed.items()])
        return ids, expanded(codes, list(self.numeric.values()))

    def row_of(self, column: str, value: Any) -> int | None:
        """Return a raw id's row in its column's table, or None if the value is blank."""
        texts = spellings(value)
        if not texts or texts[0] in self.missing:
            return None
        return next(filter(None, map(self.known_in(column).row, texts)), UNKNOWN_ROW)

    def rows_in(self, row: Row, column: str) -> list[int]:
        """Return the table row of each id in a multi-valued cell."""
        return [table_row for table_row, _ in self._bag(row, column)]

    def joined(self, columns: Sequence[Any]) -> Array | Bags:
        """Join the encoded id columns. If any of them is multi-valued, all become bags."""
        return Bags.side_by_side(columns) if self.multi else np.stack(columns, axis=1)

    def unknown_ids(self, ids: Array | Bags) -> dict[str, tuple[int, int]]:
        """Return each column's count of unknown ids, and its count of all ids."""
        if isinstance(ids, Bags):
            examples, inputs = ids.lengths.shape
            input_of_id = np.repeat(np.tile(np.arange(inputs), examples), ids.lengths.ravel())
            unknown = np.bincount(input_of_id[ids.ids == UNKNOWN_ROW], minlength=inputs)
            counts = np.stack([unknown, ids.lengths.sum(axis=0)])
        else:
            counts = np.stack([(ids == UNKNOWN_ROW).sum(axis=0), np.full(ids.shape[1], len(ids))])
        names = inputs_of(self.features, self.multi)
        firsts = [index for index, name in enumerate(names) if name in self.features]
        by_column = np.add.reduceat(counts, firsts, axis=1).T.tolist()
        return dict(zip(self.features, map(tuple, by_column), strict=True))

    def to_arrays(self) -> dict[str, Array]:
        """Serialize the encoder as named arrays, one of which is a summary in JSON."""
        numbered = {t: k.kind for t, k in self.vocabularies.items() if isinstance(k, Numbering)}
        summary = {
            "features": list(self.features.items()),
            "numeric": list(self.numeric.items()),
            "label": self.label,
            "multi": dict(sorted(self.multi.items())),
            "missing": self.missing,
            "numbered": dict(sorted(numbered.items())),
            "roles": self.roles,
            "classes": self.classes,
            "history": self.history,
            "notations": dict(sorted(self.notations.items())),
        }
        arrays: dict[str, Array] = {
            "summary": np.frombuffer(json.dumps(summary).encode(), np.uint8)
        }
        for table, known in sorted(self.vocabularies.items()):
            if isinstance(known, Numbering):
                arrays[f"{table}/seen"] = known.seen
            else:
                arrays |= {f"{table}/text": known.text, f"{table}/offsets": known.offsets}
        return arrays

    @classmethod
    def from_arrays(cls, read: Callable[[str], Array]) -> Self:
        """Load what `to_arrays` returned. `read` gives an array by its name.

        The summaries of earlier formats lack some keys, which then take their defaults.
        """
        summary = json.loads(read("summary").tobytes())
        features, label = dict(summary["features"]), summary["label"]

        def known(table: str) -> KnownIds:
            if kind := summary.get("numbered", {}).get(table):
                return Numbering(kind, read(f"{table}/seen"))
            return Vocabulary(read(f"{table}/text"), read(f"{table}/offsets"))

        return cls(
            features,
            {table: known(table) for table in sorted(set(features.values()))},
            {column: Transform(*fitted) for column, fitted in summary["numeric"]},
            [Scale(*x) for x in label] if isinstance(label[0], list) else Scale(*label),
            {column: MultiValued(*how) for column, how in summary.get("multi", {}).items()},
            summary.get("missing", []),
            Roles(*summary["roles"]) if summary.get("roles") else None,
            classes_in(summary),
            {column: Notation(*how) for column, how in summary.get("notations", {}).items()},
            summary.get("history", 0),
        )

    def _number(self, row: Row, column: str) -> float:
        parse = time_of if self.numeric[column].type == "calendar" else number_of
        return parse(row[column], self.missing, self.notations.get(column))

    def _id(self, row: Row, column: str) -> int:
        return self.row_of(column, row[column]) or UNKNOWN_ROW

    def _bag(self, row: Row, column: str) -> list[tuple[int, float]]:
        """Return the table row and the weight of each id in a multi-valued cell."""
        how = self.multi[column]
        split = partial(_elements, separator=how.separator)
        given = split(row[how.weight_column]) if how.weight_column else []
        notation = self.notations.get(how.weight_column or "")
        ids, weights = split(row[column]), [number_of(x, self.missing, notation) for x in given]
        if len(weights) < 2 and not any(map(math.isfinite, weights)):
            weights = [1.0] * len(ids)
        elif len(weights) != len(ids):
            raise ValueError(mismatch(len(ids), len(weights), how.weight_column))
        if self.history and column == HISTORY:
            ids.reverse()  # A request has the oldest first.
        rows = (self.row_of(column, value) for value in ids)
        return [(row, x) for row, x in zip(rows, weights, strict=True) if row is not None]

    def _column(self, column: str, values: list[Any]) -> Array | Bags:
        if column not in self.multi:
            return np.array(values, np.int32)
        pairs = np.array([pair for bag in values for pair in bag], np.float64).reshape(-1, 2)
        counts = np.array([len(bag) for bag in values], np.int64)
        return self.multi[column].arrange(pairs[:, 0], pairs[:, 1], counts)


def classes_in(summary: Mapping[str, Any]) -> dict[str, Sequence[str]]:
    """Return `Encoder.classes` from a stored summary. Earlier formats have one list, or none."""
    classes = summary.get("classes", {})
    return classes if isinstance(classes, dict) else {"": classes}


def mismatch(ids: int, weights: int, weight_column: str | None) -> str:
    """Return the message for a cell whose ids and weights differ in number."""
    return (
        f"The cell has {ids} ids, and {weight_column!r} has {weights} weights. Give one weight "
        "for each id."
    )


def _elements(value: Any, separator: str | None) -> list[Any]:
    """Split a list or a text into its elements.

    Blanks stay, so that ids and weights can be paired by position.
    """
    elements: list[Any] = []
    for each in value if isinstance(value, list | tuple | np.ndarray) else [value]:
        elements += each.split(separator) if separator and isinstance(each, str) else [each]
    return elements
