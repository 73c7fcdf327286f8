"""Learns vocabularies, transforms and the label's scale, from the training rows alone."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise.models.encoder import Encoder, Known
from rowwise.models.numbering import Kind, Numbering, hashed
from rowwise.models.numbers import Array, Scale, Transform, signed_log
from rowwise.models.vocabulary import Vocabulary
from rowwise_tasks.data import cells
from rowwise_tasks.data.columns import flat_ids
from rowwise_tasks.data.parsed import Parsed
from rowwise_tasks.data.progress import Progress, unwatched
from rowwise_tasks.data.splits import Splits
from rowwise_tasks.errors import Refusal
from rowwise_tasks.spec.data import TransformSpec
from rowwise_tasks.spec.job import JobSpec, TableSpec

_FEWEST_TO_MERGE = 1 << 20


def learn(spec: JobSpec, splits: Splits, progress: Progress = unwatched) -> Encoder:
    _check_labels(spec, splits)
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

    known = {name: _known(ids_of(name), table) for name, table in spec.embedding.all_tables.items()}
    numeric = {}
    for index, column in enumerate(data.numeric):
        numeric[column] = _transform(column, train, f"numeric_{index}", data.transform_of(column))
        advance(len(train))
    label = _scale(data.label, lambda: _labels(train))
    return Encoder(features, known, numeric, label, spec.embedding.multi, data.missing)


def numbers_of(kind: Kind, size: int, ids: pa.Array) -> Array:
    """Each id's number, or -1 for a blank."""
    if kind == "integer":
        return cells.integers(ids, size).fill_null(-1).to_numpy()
    coded = ids.dictionary_encode()
    distinct = cells.plain(coded.dictionary).to_pylist()
    return np.array([hashed(x, size) if x else -1 for x in distinct], np.int64)[coded.indices]


def _known(pieces: Iterable[pa.Array], table: TableSpec) -> Known:
    if table.ids == "vocabulary":
        return _vocabulary(pieces, table.min_count)
    assert table.vocabulary_size
    counts = np.zeros(table.vocabulary_size + 1, np.int64)  # The last is for blanks.
    for ids in pieces:
        np.add.at(counts, numbers_of(table.ids, table.vocabulary_size, ids), 1)
    return Numbering(table.ids, (counts[:-1] >= table.min_count).view(np.uint8))


def _vocabulary(pieces: Iterable[pa.Array], min_count: int) -> Vocabulary:
    """Counts are merged whenever they double, so memory goes with the distinct ids."""
    parts, unmerged = [pa.schema({"id": pa.large_string(), "n": pa.int64()}).empty_table()], 0
    for ids in pieces:
        values, counts = pc.value_counts(ids).flatten()
        parts.append(pa.table({"id": values.cast(pa.large_string()), "n": counts}))
        if (unmerged := unmerged + len(values)) > max(len(parts[0]), _FEWEST_TO_MERGE):
            parts, unmerged = [_merged(parts)], 0
    counted = _merged(parts)
    kept = pc.and_(pc.greater_equal(counted["n"], min_count), pc.not_equal(counted["id"], ""))
    known = counted["id"].filter(kept).combine_chunks().sort()
    if not len(known):
        return Vocabulary(np.empty(0, np.uint8), np.zeros(1, np.int64))
    _, offsets, text = known.buffers()
    ends = np.frombuffer(offsets, np.int64, len(known) + 1)
    return Vocabulary(np.frombuffer(text, np.uint8, ends[-1]), ends)


def _merged(parts: list[pa.Table]) -> pa.Table:
    sums = pa.concat_tables(parts).group_by("id", use_threads=False).aggregate([("n", "sum")])
    return pa.table({"id": sums["id"], "n": sums["n_sum"]})


def _transform(column: str, train: Parsed, field: str, spec: TransformSpec) -> Transform:
    if buckets := spec.bucket_count:
        return Transform(
            type=spec.type, buckets=buckets, edges=_edges(train.sample(field), buckets)
        )

    def pieces() -> Iterator[tuple[Array, Array]]:
        for values in train.numbers(field):
            present = values[~np.isnan(values)]
            yield (
                signed_log(present) if spec.type == "signed_log" else present,
                np.ones(len(present)),
            )

    return Transform(*_scale(column, pieces), spec.type)


def _edges(values: Array, buckets: int) -> list[float]:
    """Of buckets with equal shares of the rows, except that no one value uses up several."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= buckets:
        return distinct[1:].tolist()
    # With the k commonest values in buckets of their own, this is the share of each other one.
    common = np.sort(counts)[::-1][:buckets]
    shares = (counts.sum() - np.cumsum(common) + common) / np.arange(buckets, 0, -1)
    capped = np.minimum(counts, share := shares[np.argmax(common <= shares)])
    bucket = np.minimum((np.cumsum(capped) - capped / 2) // share, buckets - 1)
    return distinct[1:][np.diff(bucket) > 0].tolist()


def _labels(rows: Parsed) -> Iterator[tuple[Array, Array]]:
    """With their weights."""
    for batch in rows.batches(*{"label", "weight"}.intersection(rows.schema.names)):
        has_weights = "weight" in batch.schema.names
        yield (
            batch["label"].to_numpy(),
            batch["weight"].to_numpy() if has_weights else np.ones(len(batch)),
        )


def _scale(name: str, weighted: Callable[[], Iterable[tuple[Array, Array]]]) -> Scale:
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


def _check_labels(spec: JobSpec, splits: Splits) -> None:
    data, needed = spec.data, {"training": splits.train}
    if data.validation_fraction != 0:
        needed["validation"] = splits.validation
    if data.test:
        needed["test"] = splits.test
    for split, rows in needed.items():
        if not len(rows) and data.validation_fraction and split != "test":
            mend = "Add rows, or change data.validation_fraction."
            if data.time_column:
                mend = f"All have the same {data.time_column!r}. Split by another column."
            total = len(splits.train) + len(splits.validation)
            raise Refusal(f"None of the {total} rows is left for {split}. {mend}")
        values = {x for y, weights in _labels(rows) for x in np.unique(y[weights > 0])[:2].tolist()}
        if not values:
            raise Refusal(f"There is no {split} row{' with a weight above 0' * bool(len(rows))}.")
        if data.task == "binary" and len(values) < 2:
            raise Refusal(
                f"{data.label!r} is {values.pop():g} in all {len(rows)} {split} rows, and a binary "
                "task needs one of each class. Add rows of the other class"
                + (", or correct data.positive_label." if data.positive_label is not None else ".")
            )
