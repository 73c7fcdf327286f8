"""Fits vocabularies, transforms and the label's scale to the training rows alone."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from rowwise.arrays import Array
from rowwise.encoding.encoder import Encoder, KnownIds
from rowwise.encoding.numbering import Numbering
from rowwise.encoding.transforms import Transform, in_seconds, signed_log
from rowwise.encoding.vocabulary import Vocabulary
from rowwise.families.tasks import Scale
from rowwise_tasks.data import threads
from rowwise_tasks.data.cache import Cache
from rowwise_tasks.data.columns import flat_ids
from rowwise_tasks.data.ids import grown, numbers_of, vocabulary_of
from rowwise_tasks.data.labels import Label
from rowwise_tasks.data.parsed import Parsed
from rowwise_tasks.data.progress import Progress, no_progress
from rowwise_tasks.data.splits import Splits
from rowwise_tasks.errors import Refusal
from rowwise_tasks.spec.data import Data, TransformSpec
from rowwise_tasks.spec.job import JobSpec, TableSpec

_FILE = "encoder.npz"


def fit(
    spec: JobSpec,
    splits: Splits,
    progress: Progress = no_progress,
    parent: Encoder | None = None,
    fixed: Mapping[str, KnownIds] | None = None,
) -> Encoder:
    """Fit an encoder to the training rows.

    In a warm start, the `parent` encoder keeps its ids and its transforms, and gains the new ids.
    The tables in `fixed` take their ids from there, and not from the rows.

    Raises:
        Refusal: If a split has no rows, or a binary task's split has only one class.
    """
    _check_splits(spec, splits)
    train, data, features = splits.train, spec.data, spec.embedding.table_of
    done, total = 0, len(train) * (len(features) + len(data.numeric))

    def advance(rows: int) -> None:
        nonlocal done
        progress("learning ids and scales", (done := done + rows) / total)

    def ids_of(table: str) -> Iterator[pa.Array]:
        for index in (i for i, owner in enumerate(features.values()) if owner == table):
            for piece in train.column(f"id_{index}"):
                yield flat_ids(piece)
                advance(len(piece))
        if "items" in splits.side_files and table == features[data.item or ""]:
            for piece in splits.side_files["items"].column("user"):
                yield from [piece] * tables[table].min_count  # So that each of them gets a row.

    tables = spec.embedding.all_tables
    each_table = threads.each(lambda name: _known(ids_of(name), tables[name]), tables)
    known = dict(zip(tables, each_table, strict=True)) | dict(fixed or {})
    given = Encoder(
        spec.table_of,
        known,
        {},
        Scale(0, 1),
        spec.multi,
        data.missing,
        data.roles,
        splits.classes,
        splits.notations,
        spec.history,
    )
    if parent:
        return replace(
            given,
            vocabularies={name: _grown(parent.vocabularies[name], known[name]) for name in known},
            numeric=parent.numeric,
            label=parent.label,
            missing=sorted({*parent.missing, *given.missing}),
            classes={k: sorted({*parent.classes.get(k, ()), *x}) for k, x in given.classes.items()},
            notations={**given.notations, **parent.notations},
        )

    def transform(index: int, column: str) -> Transform:
        advance(len(train))
        return _transform(column, train, f"numeric_{index}", data.transform_of(column))

    transforms = threads.each(lambda x: transform(*x), enumerate(data.numeric))
    numeric = dict(zip(data.numeric, transforms, strict=True))
    scales = [
        _scale(label.column, partial(_labels, train, index, data.negative_sample_rate))
        for index, label in enumerate(Label.all_of(data))
    ]
    return replace(
        given, numeric=numeric, label=scales if data.labels else [*scales, given.label][0]
    )


def cached(cache: Cache, spec: JobSpec, splits: Splits, progress: Progress) -> Encoder:
    """Return what `fit` does, from the cache if a job with the same rows and ids has left it."""

    def fill(folder: Path) -> None:
        np.savez(folder / _FILE, allow_pickle=False, **fit(spec, splits, progress).to_arrays())

    tables = spec.embedding.all_tables.items()
    ids = [(name, x.ids, x.vocabulary_size, x.min_count) for name, x in tables]
    key = [splits.key, spec.data.model_dump(), ids, list(spec.embedding.table_of.items())]
    with np.load(cache.folder(key, splits.dataset_ids, fill, progress) / _FILE) as arrays:
        return Encoder.from_arrays(arrays.__getitem__)


def _grown(before: KnownIds, new: KnownIds) -> KnownIds:
    if isinstance(before, Vocabulary) and isinstance(new, Vocabulary):
        return grown(before, new)
    assert isinstance(before, Numbering) and isinstance(new, Numbering)
    return Numbering(new.kind, new.seen | np.pad(before.seen, (0, new.rows - before.rows)))


def _known(pieces: Iterable[pa.Array], table: TableSpec) -> KnownIds:
    """Return a table's known ids: those that occur at least `min_count` times."""
    if table.ids == "vocabulary":
        return vocabulary_of(pieces, table.min_count)
    assert table.vocabulary_size
    counts = np.zeros(table.vocabulary_size + 1, np.int64)  # The last is for blanks.
    for ids in pieces:
        np.add.at(counts, numbers_of(table.ids, table.vocabulary_size, ids), 1)
    return Numbering(table.ids, (counts[:-1] >= table.min_count).view(np.uint8))


def _transform(column: str, train: Parsed, field: str, spec: TransformSpec) -> Transform:
    unfitted = spec.unfitted
    if unfitted.trend:
        times = in_seconds(sample) if len(sample := train.sample(field)) else np.zeros(1)
        first, last = float(times.min()), float(times.max())
        return unfitted._replace(edges=[first, max(last, first + 1)])
    if spec.type == "calendar":
        return unfitted
    if spec.type == "quantile_buckets":
        return unfitted._replace(edges=_edges(train.sample(field), unfitted.buckets))
    if spec.type == "piecewise_linear":
        values = sample if len(sample := train.sample(field)) else np.zeros(1)
        ends = [values.min(), *_edges(values, unfitted.buckets), values.max()]
        return unfitted._replace(edges=np.unique(ends).tolist())

    def pieces() -> Iterator[tuple[Array, Array]]:
        for values in train.numbers(field):
            present = values[~np.isnan(values)]
            yield (
                signed_log(present) if spec.type == "signed_log" else present,
                np.ones(len(present)),
            )

    return unfitted._replace(**_scale(column, pieces)._asdict())


def _edges(values: Array, buckets: int) -> list[float]:
    """Return the edges of buckets with equal shares of the rows. No value takes several buckets."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= buckets:
        return distinct[1:].tolist()
    # With the k commonest values in buckets of their own, this is the share of each other one.
    common = np.sort(counts)[::-1][:buckets]
    shares = (counts.sum() - np.cumsum(common) + common) / np.arange(buckets, 0, -1)
    capped = np.minimum(counts, share := shares[np.argmax(common <= shares)])
    bucket = np.minimum((np.cumsum(capped) - capped / 2) // share, buckets - 1)
    return distinct[1:][np.diff(bucket) > 0].tolist()


def _labels(
    rows: Parsed, index: int, negative_rate: float | None = None
) -> Iterator[tuple[Array, Array]]:
    """Yield one label's values and the sample weights in pieces, without the rows that lack it.

    Either is 1 if the rows have none. A negative also weighs for those left out beside it.
    """
    names = f"label_{index}", "weight"
    present = set(names).intersection(rows.schema.names)
    for batch in rows.batches(*present or ["id_0"]):
        labels, weights = (
            batch[name].to_numpy(zero_copy_only=False) if name in present else np.ones(len(batch))
            for name in names
        )
        if negative_rate:
            weights = np.where(labels == 0, weights / negative_rate, weights)
        has_label = ~np.isnan(labels)
        yield labels[has_label], weights[has_label]


def _scale(name: str, weighted: Callable[[], Iterable[tuple[Array, Array]]]) -> Scale:
    """Return the weighted mean and standard deviation, from two passes over (values, weights)."""
    with np.errstate(over="ignore", invalid="ignore"):
        sums = sum(
            (np.array([x.sum(), (x * values).sum()]) for values, x in weighted()), np.zeros(2)
        )
        mean = float(sums[1] / (sums[0] or 1))
        squares = sum((x * (values - mean) ** 2).sum() for values, x in weighted())
        stddev = math.sqrt(squares / (sums[0] or 1))
    if not math.isfinite(stddev):
        raise Refusal(f"The values of {name!r} are too large to standardize. Scale them down.")
    # Rounding gives a constant column a tiny spread, which must not be divided by.
    return Scale(mean, stddev if stddev > 1e-12 * abs(mean) else 1.0)


def _check_splits(spec: JobSpec, splits: Splits) -> None:
    data, needed = spec.data, {"training": splits.train}
    if data.validation_fraction != 0:
        needed["validation"] = splits.validation
    if data.test:
        needed["test"] = splits.test
    for split, rows in needed.items():
        if not len(rows) and data.holds_out and split != "test":
            remedy = "Add rows, or change data.validation_fraction."
            if data.leave_last_out:
                remedy = f"No {data.user!r} has two rows. Use data.validation_fraction."
            elif data.time_column:
                remedy = f"All have the same {data.time_column!r}. Split by another column."
            total = len(splits.train) + len(splits.validation)
            raise Refusal(f"None of the {total} rows is left for {split}. {remedy}")
        check_labels(data, split, rows)


def check_labels(data: Data, split: str, rows: Parsed) -> None:
    """Raise `Refusal` if a split has no row with any weight, or lacks one of two classes."""
    for index, label in enumerate(Label.all_of(data) or [Label("")]):
        pieces = _labels(rows, index)
        values = {x for y, weights in pieces for x in np.unique(y[weights > 0])[:2].tolist()}
        if not values and label.may_be_blank and len(rows):
            raise Refusal(f"{label.column!r} is blank in every {split} row that has any weight.")
        if not values:
            raise Refusal(f"There is no {split} row{' with a weight above 0' * bool(len(rows))}.")
        if label.is_binary and len(values) < 2:
            remedy = f", or correct {label.section}.positive_label" * bool(label.classes)
            if data.negative_sample_rate and split == "training":
                remedy += ", or raise data.negative_sample_rate"
            raise Refusal(
                f"{label.column!r} is {values.pop():g} in all {len(rows)} {split} rows, and a "
                f"binary task needs one of each class. Add rows of the other class{remedy}."
            )
