"""Learns vocabularies and scales from the training rows, and caches both splits as numbers."""

import hashlib
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise.models.encoder import Array, Encoder, Scale
from rowwise.models.vocabulary import UNKNOWN_ROW, Vocabulary
from rowwise_tasks.data.batches import Examples
from rowwise_tasks.data.cache import Cache
from rowwise_tasks.data.splits import Splits
from rowwise_tasks.errors import Refusal
from rowwise_tasks.spec.job import JobSpec

_SLICE_ROWS = 1 << 22


def learn(spec: JobSpec, splits: Splits) -> Encoder:
    _check_labels(spec, splits)
    train, features = splits.train, spec.embedding.table_of
    vocabularies = {}
    for name, table in spec.embedding.all_tables.items():
        columns = [train[f"id_{i}"] for i, owner in enumerate(features.values()) if owner == name]
        ids = pa.chunked_array([chunk for c in columns for chunk in c.chunks], pa.string())
        vocabularies[name] = _vocabulary(ids, table.min_count)
    numeric = {
        column: _scale(column, train[f"numeric_{index}"])
        for index, column in enumerate(spec.data.numeric)
    }
    return Encoder(features, vocabularies, numeric, _scale(spec.data.label, train["label"]))


def encode(
    cache: Cache, spec: JobSpec, splits: Splits, encoder: Encoder
) -> tuple[Examples, Examples]:
    """The training and the validation examples, one memory-mapped file to a column."""
    converters: dict[str, Callable[[pa.ChunkedArray], Array]] = {}
    for index, table in enumerate(encoder.features.values()):
        converters[f"id_{index}"] = partial(_rows, encoder.vocabularies[table])
    for index, scale in enumerate(encoder.numeric.values()):
        converters[f"numeric_{index}"] = partial(_standardized, scale)
    is_binary = spec.data.task == "binary"
    converters["label"] = partial(_labels, Scale(0, 1) if is_binary else encoder.label)

    def fill(folder: Path) -> None:
        for split in ("train", "validation"):
            for name, convert in converters.items():
                column = getattr(splits, split)[name]
                with (folder / f"{split}.{name}").open("wb") as file:
                    for start in range(0, len(column), _SLICE_ROWS):
                        convert(column.slice(start, _SLICE_ROWS)).tofile(file)

    learnt = hashlib.sha256()
    for array in encoder.to_arrays().values():
        learnt.update(array.data)
    folder = cache.folder([splits.key, learnt.hexdigest()], spec.data.dataset_ids, fill)

    def examples(split: str) -> Examples:
        def column(name: str, dtype: type) -> Array:
            if not len(getattr(splits, split)):
                return np.empty(0, dtype)  # An empty file cannot be mapped.
            return np.asarray(np.memmap(folder / f"{split}.{name}", dtype, "r"))

        return Examples(
            [column(f"id_{index}", np.int32) for index in range(len(encoder.features))],
            [column(f"numeric_{index}", np.float32) for index in range(len(encoder.numeric))],
            column("label", np.float32),
        )

    return examples("train"), examples("validation")


def unknown_id_warnings(encoder: Encoder, train: Examples, validation: Examples) -> Iterator[str]:
    splits = (
        ("training", train, "Lower the table's min_count, or fill in the blanks."),
        ("validation", validation, "Check that both splits spell their ids alike."),
    )
    for index, column in enumerate(encoder.features):
        for split, examples, advice in splits:
            unknown = len(examples) - np.count_nonzero(examples.ids[index])
            if unknown > 0.9 * len(examples):
                share = unknown / len(examples)
                yield f"{column!r} is blank or unknown in {share:.0%} of the {split} rows. {advice}"
                break


def _check_labels(spec: JobSpec, splits: Splits) -> None:
    needed = {"training": splits.train}
    if spec.data.validation_fraction != 0:
        needed["validation"] = splits.validation
    total = len(splits.train) + len(splits.validation)
    for split, table in needed.items():
        if not len(table):
            raise Refusal(
                f"None of the {total} rows is left for {split}. Add rows, or change "
                "data.validation_fraction."
            )
        if spec.data.task == "binary" and pc.count_distinct(table["label"]).as_py() < 2:
            raise Refusal(
                f"{spec.data.label!r} is {table['label'][0].as_py():g} in all {len(table)} {split} "
                "rows, and a binary task needs one of each class. Add rows of the other class."
            )


def _vocabulary(ids: pa.ChunkedArray, min_count: int) -> Vocabulary:
    values, counts = pc.value_counts(ids).flatten()
    kept = pc.and_(pc.greater_equal(counts, min_count), pc.not_equal(values, ""))
    known = values.filter(kept).sort().cast(pa.large_string())
    _, offsets, text = known.buffers()
    ends = np.frombuffer(offsets, np.int64, len(known) + 1)
    return Vocabulary(np.frombuffer(text, np.uint8, ends[-1]), ends)


def _scale(name: str, column: pa.ChunkedArray) -> Scale:
    # Fixed slices, so that the sums' rounding does not depend on how the file was spelt.
    def total(term: Callable[[Array], Array]) -> float:
        slices = (column.slice(i, _SLICE_ROWS) for i in range(0, len(column), _SLICE_ROWS))
        with np.errstate(over="ignore", invalid="ignore"):
            return sum(float(term(part.drop_null().to_numpy()).sum()) for part in slices)

    count = max(1, len(column) - column.null_count)
    mean = total(lambda x: x) / count
    stddev = math.sqrt(total(lambda x: (x - mean) ** 2) / count)
    if not math.isfinite(stddev):
        raise Refusal(f"The values of {name!r} are too large to standardize. Scale them down.")
    # Rounding gives a constant column a tiny spread, which must not be divided by.
    return Scale(mean, stddev if stddev > 1e-12 * abs(mean) else 1.0)


def _rows(vocabulary: Vocabulary, ids: pa.ChunkedArray) -> Array:
    buffers = pa.py_buffer(vocabulary.offsets), pa.py_buffer(vocabulary.text)
    known = pa.LargeStringArray.from_buffers(len(vocabulary), *buffers)
    rows = pc.add(pc.index_in(ids.cast(pa.large_string()), known), 1).fill_null(UNKNOWN_ROW)
    return rows.to_numpy().astype(np.int32)


def _standardized(scale: Scale, values: pa.ChunkedArray) -> Array:
    return scale.standardize(values.to_numpy())


def _labels(scale: Scale, values: pa.ChunkedArray) -> Array:
    return ((values.to_numpy() - scale.mean) / scale.stddev).astype(np.float32)
