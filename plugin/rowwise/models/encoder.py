"""What a model learns about its columns before training, and how raw rows become its inputs."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rowwise.models.vocabulary import UNKNOWN_ROW, Vocabulary
from rowwise.settings.models import Architecture, Family, Table, Task

Array = NDArray[Any]

MISSING = ("", "na", "n/a", "#n/a", "null", "none", "nan", "?")
"""How a missing number may be spelt, in any case."""
_FARTHEST = 1e4


class Scale(NamedTuple):
    """The mean and standard deviation of a column in the training rows."""

    mean: float
    stddev: float

    def standardize(self, values: Array) -> NDArray[np.float32]:
        """A missing value becomes the mean. Outliers are capped, so that nothing overflows."""
        with np.errstate(over="ignore"):
            scaled = np.clip((values - self.mean) / self.stddev, -_FARTHEST, _FARTHEST)
        return np.where(np.isfinite(values), scaled, 0).astype(np.float32)


class CellFault(NamedTuple):
    row: int
    column: str
    detail: str


class BadRows(ValueError):
    def __init__(self, faults: list[CellFault]) -> None:
        super().__init__(" ".join(f"Row {f.row}, {f.column!r}: {f.detail}" for f in faults))
        self.faults = faults


@dataclass(frozen=True, eq=False)
class Encoder:
    features: Mapping[str, str]
    """The table of each id column, in the order of the model's inputs."""
    vocabularies: Mapping[str, Vocabulary]
    numeric: Mapping[str, Scale]
    label: Scale

    def architecture(self, family: Family, task: Task, widths: Mapping[str, int]) -> Architecture:
        tables = {
            name: Table(known.rows, widths[name]) for name, known in self.vocabularies.items()
        }
        return Architecture(family, task, tables, self.features, len(self.numeric))

    def encode(self, rows: Sequence[Mapping[str, Any]]) -> tuple[Array, Array]:
        """Row numbers and standardized numbers for rows of JSON values."""
        faults: list[CellFault] = []

        def cells(column: str, parse: Callable[[Any], Any]) -> list[Any]:
            values = []
            for index, row in enumerate(rows):
                try:
                    values.append(parse(row[column]))
                except KeyError:
                    faults.append(CellFault(index, column, "Add this column; null is allowed."))
                except ValueError as error:
                    faults.append(CellFault(index, column, str(error)))
            return values

        found = [
            cells(column, partial(_row, self.vocabularies[table]))
            for column, table in self.features.items()
        ]
        numbers = {column: cells(column, _number) for column in self.numeric}
        if faults:
            raise BadRows(sorted(faults))
        ids = np.array(found, np.int32).T
        numeric = np.empty((len(rows), len(self.numeric)), np.float32)
        for index, (column, scale) in enumerate(self.numeric.items()):
            numeric[:, index] = scale.standardize(np.array(numbers[column], np.float64))
        return ids, numeric

    def to_arrays(self) -> dict[str, Array]:
        summary = {
            "features": list(self.features.items()),
            "numeric": list(self.numeric.items()),
            "label": self.label,
        }
        arrays: dict[str, Array] = {
            "summary": np.frombuffer(json.dumps(summary).encode(), np.uint8)
        }
        for table, known in sorted(self.vocabularies.items()):
            arrays |= {f"{table}/text": known.text, f"{table}/offsets": known.offsets}
        return arrays

    @classmethod
    def from_arrays(cls, read: Callable[[str], Array]) -> Self:
        summary = json.loads(read("summary").tobytes())
        features = dict(summary["features"])
        return cls(
            features,
            {t: Vocabulary(read(f"{t}/text"), read(f"{t}/offsets")) for t in features.values()},
            {column: Scale(*scale) for column, scale in summary["numeric"]},
            Scale(*summary["label"]),
        )


def _row(vocabulary: Vocabulary, value: Any) -> int:
    return next(filter(None, map(vocabulary.row, _spellings(value))), UNKNOWN_ROW)


def _spellings(value: Any) -> list[str]:
    """How a file may have spelt this JSON value, likeliest first. 42, 42.0 and "42" agree."""
    if value is None:
        return []
    if isinstance(value, bool):
        return [str(value).lower(), str(value), str(value).upper()]
    if not isinstance(value, str | int | float):
        raise ValueError(f"An id is text or a number, not {value!r}. Spell it as the file does.")
    if isinstance(value, float) and value.is_integer():
        if abs(value) > 2**53:
            raise ValueError(f"{value!r} has lost its last digits. Send the id as text.")
        value = int(value)
    text = str(value).strip()
    # pandas writes 42.0 in any column that has a blank.
    return [text, f"{text}.0"] if text.removeprefix("-").isdecimal() else [text]


def _number(value: Any) -> float:
    if value is None or (isinstance(value, str) and value.strip().lower() in MISSING):
        return math.nan
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"Send a number or null, not {value!r}.") from None
