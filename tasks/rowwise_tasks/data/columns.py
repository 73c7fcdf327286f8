"""The columns that a job reads, and their conversion from a file's cells."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise.arrays import Array
from rowwise.encoding.bags import MultiValued
from rowwise.encoding.encoder import mismatch
from rowwise_tasks.data import cells, threads
from rowwise_tasks.data.amounts import numbers
from rowwise_tasks.data.labels import Label
from rowwise_tasks.data.notations import Evidence, Setting
from rowwise_tasks.data.times import times, times_or_blanks
from rowwise_tasks.spec.job import JobSpec


class ConvertibleRows(Protocol):
    """Some rows of a file, with the methods that `Columns` needs to convert them."""

    def convert(self, column: str, meaning: Callable[[pa.Array], Any]) -> Any:
        """Apply a function to a column's cells, and give any bad cell its place in the file."""

    def distinct(self, column: str) -> tuple["ConvertibleRows", pa.Array | None]:
        """Return a text column's distinct cells as rows, and each cell's index among them."""

    def evidence(self, column: str, setting: Setting = "decimal") -> Evidence:
        """Return what the file has shown so far of how a column is written."""


_PRINTED = (
    "The cell is a list as a program prints it. Join its ids by the separator, as in a|b, or save "
    "as Parquet."
)
_BAG = pa.list_(pa.struct({"id": pa.string(), "weight": pa.float64()}))
_CODED = pa.dictionary(pa.int32(), pa.string())


@dataclass(frozen=True)
class Columns:
    """The columns that a job reads from its files, by the part that each plays.

    Its `repr` is part of the cache's key for the parsed rows.
    """

    ids: tuple[str, ...]
    numeric: tuple[str, ...]
    labels: tuple[Label, ...] = ()
    multi: Mapping[str, MultiValued] = field(default_factory=dict)
    integers: Mapping[str, int] = field(default_factory=dict)
    """For each column of integer ids, its `vocabulary_size`."""
    weight: str | None = None
    time: str | None = None
    calendar: tuple[str, ...] = ()
    """The numeric columns that hold times."""
    groups: tuple[str, ...] = ()
    """The columns by which metrics are grouped."""
    user: str | None = None
    """A column that is read as a key, and has no table: the users, or a side file's ids."""
    time_kinds: list[bool] = field(default_factory=list, repr=False)
    """Whether the first time that was read was a number, or empty until then. See `times`."""
    codes_ids: bool = field(default=False, repr=False)
    """Whether single ids come as dictionary arrays, whose texts may repeat or go unused."""

    @classmethod
    def of(cls, spec: JobSpec) -> Self:
        """Return the columns that a spec reads."""
        data, embedding = spec.data, spec.embedding
        tables = embedding.all_tables
        sizes = {
            column: table.vocabulary_size
            for column, name in embedding.table_of.items()
            if (table := tables.get(name)) and table.ids == "integer" and table.vocabulary_size
        }
        return cls(
            tuple(embedding.table_of),
            tuple(data.numeric),
            Label.all_of(data),
            embedding.multi,
            sizes,
            data.weight_column,
            data.time_column,
            tuple(x for x in data.numeric if data.transform_of(x).type == "calendar"),
            tuple(data.groupings),
            data.user if data.history and data.user not in embedding.table_of else None,
        )

    @property
    def names(self) -> set[str]:
        """The names of all the columns that are read."""
        of_bags = (how.weight_column for how in self.multi.values())
        named = *self.ids, *self.numeric, *self.groups, *(label.column for label in self.labels)
        return set(filter(None, (*named, self.user, self.weight, self.time, *of_bags)))

    def among(self, present: set[str]) -> Self:
        """Return only the columns that are `present` in a file."""

        def kept(name: str | None) -> str | None:
            return name if name in present else None

        return replace(
            self,
            ids=tuple(filter(kept, self.ids)),
            numeric=tuple(filter(kept, self.numeric)),
            multi={
                c: how._replace(weight_column=kept(how.weight_column))
                for c, how in self.multi.items()
            },
            labels=tuple(label for label in self.labels if kept(label.column)),
            groups=tuple(filter(kept, self.groups)),
            user=kept(self.user),
            weight=kept(self.weight),
            time=kept(self.time),
        )

    def lacks_weights(self, positions: Callable[[str], list[int]]) -> bool:
        """Return whether the sample weights' column is missing from a file's `positions`."""
        return self.weight is not None and not positions(self.weight)

    @property
    def schema(self) -> pa.Schema:
        """The schema of the parsed rows.

        Fields are named by position, since one column may serve as both an id and a number.
        """
        single = _CODED if self.codes_ids else pa.string()
        return pa.schema(
            [
                *((f"id_{i}", _BAG if c in self.multi else single) for i, c in enumerate(self.ids)),
                *((f"numeric_{index}", pa.float64()) for index in range(len(self.numeric))),
                *((f"group_{index}", single) for index in range(len(self.groups))),
                *[("user", single)] * bool(self.user),
                *((f"label_{index}", pa.float64()) for index in range(len(self.labels))),
                *((name, pa.float64()) for name in ("weight", "time") if getattr(self, name)),
            ]
        )

    @property
    def meanings(self) -> list[tuple[str, str | None]]:
        """For each field of `schema`, its kind and its column, which no other field has both of."""
        named = {
            "id": self.ids,
            "numeric": self.numeric,
            "group": self.groups,
            "user": [self.user] * bool(self.user),
            "label": [label.column for label in self.labels],
            "weight": [self.weight] * bool(self.weight),
            "time": [self.time] * bool(self.time),
        }
        return [(kind, column) for kind, columns in named.items() for column in columns]

    def with_weights(self, names: Collection[str]) -> set[str]:
        """Return these columns, and those that hold the weights of their ids."""
        weights = (how.weight_column for name, how in self.multi.items() if name in names)
        return {*names, *filter(None, weights)}

    def without(self, names: Collection[str]) -> Self:
        """Return the columns that are left once side files give these."""
        return self.among(self.names - self.with_weights(names))

    def of_side_file(self, key: str, names: Collection[str]) -> Self:
        """Return what to read from a side file: its `key` as `user`, and these columns."""
        others = replace(self.among(self.with_weights(names)), labels=(), weight=None, time=None)
        return replace(others, user=key)

    def typed(self, rows: ConvertibleRows, missing: Sequence[str]) -> list[pa.Array]:
        """Convert a file's rows to the arrays of `schema`. Each distinct text is converted once."""
        plain = {*self.ids, *self.numeric, *self.groups, *(label.column for label in self.labels)}
        names = list(plain - self.multi.keys())
        distinct = dict(zip(names, threads.each(rows.distinct, names), strict=True))

        def read(column: str, meaning: Callable[..., pa.Array], *settings: Setting) -> pa.Array:
            some, indices = distinct.get(column, (rows, None))
            evidence = map(partial(some.evidence, column), (*settings, "decimal"))
            values = some.convert(column, lambda x: meaning(x, *evidence, missing))
            return values if indices is None else values.take(indices)

        def single_ids(column: str) -> pa.Array:
            some, indices = distinct.get(column, (rows, None))
            texts = some.convert(column, partial(self._ids, column, missing))
            if indices is None:
                return texts.dictionary_encode() if self.codes_ids else texts
            coded = pa.DictionaryArray.from_arrays(indices, texts, safe=False)
            return coded if self.codes_ids else coded.dictionary_decode()

        arrays = [
            self._bags(rows, column, missing) if column in self.multi else single_ids(column)
            for column in self.ids
        ]
        arrays += [
            read(x, times_or_blanks, "date_order") if x in self.calendar else read(x, numbers)
            for x in self.numeric
        ]
        arrays += map(single_ids, filter(None, (*self.groups, self.user)))
        arrays += [read(label.column, label.values) for label in self.labels]
        if self.weight:
            arrays.append(read(self.weight, _sample_weights))
        if time := self.time:
            order = rows.evidence(time, "date_order")
            arrays.append(
                rows.convert(time, lambda x: times(x, order, rows.evidence(time), self.time_kinds))
            )
        return arrays

    def quantities(self, typed: pa.RecordBatch) -> dict[str, pa.Array]:
        """Return the numeric columns and the numeric labels, by their names in the file."""
        numeric = {column: typed[f"numeric_{index}"] for index, column in enumerate(self.numeric)}
        labels = enumerate(self.labels)
        return numeric | {x.column: typed[f"label_{i}"] for i, x in labels if not x.is_binary}

    def _ids(self, column: str, missing: Sequence[str], given: pa.Array) -> pa.Array:
        texts = cells.text(given, missing)
        if column in self.integers:
            cells.integers(texts, self.integers[column])
        return texts

    def _bags(self, source: ConvertibleRows, column: str, missing: Sequence[str]) -> pa.Array:
        """Split a multi-valued column into lists of (id, weight), leaving out blank ids."""
        how = self.multi[column]

        def weights_of(given: pa.Array) -> tuple[Array, Array]:
            texts, rows = cells.elements(given, how.separator)
            evidence = source.evidence(how.weight_column or "")
            place = evidence.place
            evidence.place = lambda index: place(int(rows[index]))
            with cells.within(rows):
                return numbers(texts, evidence, missing).to_numpy(zero_copy_only=False), rows

        def bags_of(given: pa.Array) -> pa.Array:
            texts, rows = cells.elements(given, how.separator)
            with cells.within(rows):
                ids = self._ids(column, missing, texts)
                cells.require(
                    pc.invert(pc.match_substring_regex(ids, r"^\[['\"]")), lambda _: _PRINTED
                )
            weights = np.ones(len(ids))
            if how.weight_column:
                values, of_rows = source.convert(how.weight_column, weights_of)
                count, has = (np.bincount(x, minlength=len(given)) for x in (rows, of_rows))
                is_given = (has > 1) | (np.bincount(of_rows, np.isfinite(values), len(given)) > 0)
                fits = pa.array(~is_given | (count == has))
                cells.require(fits, lambda i: mismatch(count[i], has[i], how.weight_column))
                weights[is_given[rows]] = values[is_given[of_rows]]
            kept = pc.not_equal(ids, "").to_numpy(zero_copy_only=False)
            offsets = np.searchsorted(rows[kept], np.arange(len(given) + 1)).astype(np.int32)
            pairs = pa.StructArray.from_arrays([ids, weights], fields=list(_BAG.value_type))
            return pa.ListArray.from_arrays(offsets, pairs.filter(kept))

        return source.convert(column, bags_of)


def flat_ids(column: Any) -> Any:
    """Return a parsed column's ids end to end, whether it has one in each row or bags."""
    return pc.struct_field(pc.list_flatten(column), "id") if column.type == _BAG else column


def id_texts(column: Any) -> Any:
    """Return the texts that a parsed column's ids are among: its dictionary, if it has one."""
    return column.dictionary if column.type == _CODED else flat_ids(column)


def _sample_weights(given: pa.Array, evidence: Evidence, missing: Sequence[str]) -> pa.Array:
    values = numbers(given, evidence, missing)
    advice = "A sample weight is a number of 0 or more. Correct the cell, or remove its row."
    cells.require(pc.greater_equal(values, 0), lambda _: advice)
    return values


def user_field(ids: Iterable[str], user: str | None) -> str:
    """Return the field of the parsed rows that has the users, given the id columns in order."""
    return {column: f"id_{index}" for index, column in enumerate(ids)}.get(user or "", "user")
