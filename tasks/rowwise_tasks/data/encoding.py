"""Turns the parsed splits into the numbers that a model takes, and caches those."""

import hashlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise.models.bags import Ragged
from rowwise.models.encoder import Encoder, Known
from rowwise.models.numbering import Numbering
from rowwise.models.numbers import Array, Scale
from rowwise.models.spelling import WHOLE_WITH_POINT
from rowwise.models.vocabulary import UNKNOWN_ROW, Vocabulary
from rowwise_tasks.data import cells, example_file
from rowwise_tasks.data.cache import Cache
from rowwise_tasks.data.columns import flat_ids
from rowwise_tasks.data.example_file import ExampleFile
from rowwise_tasks.data.learning import numbers_of
from rowwise_tasks.data.parsed import Parsed
from rowwise_tasks.data.progress import Progress, unwatched
from rowwise_tasks.data.splits import Splits
from rowwise_tasks.spec.data import SPLITS
from rowwise_tasks.spec.job import JobSpec


class Encoded(NamedTuple):
    train: ExampleFile
    validation: ExampleFile
    test: ExampleFile


def encode(
    cache: Cache, spec: JobSpec, splits: Splits, encoder: Encoder, progress: Progress = unwatched
) -> Encoded:
    label = Scale(0, 1) if spec.data.task == "binary" else encoder.label

    def fill(folder: Path) -> None:
        for split in SPLITS:
            rows: Parsed = getattr(splits, split)
            ids = [
                _ids(rows, index, column, encoder, respell=split != "train")
                for index, column in enumerate(encoder.features)
            ]
            numbers = [name for name in rows.schema.names if not name.startswith("id_")]
            mean_weight = _mean_weight(rows)
            with example_file.writing(folder / split, encoder) as writer:
                for batch, *columns in zip(rows.batches(*numbers), *ids, strict=True):
                    codes = np.empty((len(batch), len(encoder.numeric)), np.float32)
                    for index, transform in enumerate(encoder.numeric.values()):
                        values = batch[f"numeric_{index}"].to_numpy(zero_copy_only=False)
                        codes[:, index] = transform.code(values)
                    labels = (batch["label"].to_numpy() - label.mean) / label.stddev
                    weights = batch["weight"].to_numpy() / mean_weight if mean_weight else 1
                    writer.write(encoder.joined(columns), codes, labels, weights)
                    progress(f"encoding the {split} rows", writer.rows / len(rows))

    learnt = hashlib.sha256()
    for array in encoder.to_arrays().values():
        learnt.update(array.data)
    folder = cache.folder([splits.key, learnt.hexdigest()], spec.data.dataset_ids, fill, progress)
    return Encoded(*(ExampleFile(folder / split, encoder) for split in SPLITS))


def unknown_id_warnings(encoded: Encoded) -> Iterator[str]:
    alike = "Check that the splits spell their ids alike."
    splits = (
        ("training", encoded.train, "Lower the table's min_count, or fill in the blanks."),
        ("validation", encoded.validation, alike),
        ("test", encoded.test, alike),
    )
    for column in encoded.train.unknown_ids:
        for split, examples, advice in splits:
            unknown, total = examples.unknown_ids[column]
            if unknown > 0.9 * total:
                share = unknown / total
                yield f"{column!r} is blank or unknown in {share:.0%} of the {split} rows. {advice}"
                break


def spelling_warnings(encoder: Encoder) -> Iterator[str]:
    for table, known in encoder.vocabularies.items():
        if isinstance(known, Vocabulary):
            texts = _texts(known)
            pointed = texts.filter(pc.match_substring_regex(texts, WHOLE_WITH_POINT))
            if len(pointed) and len(
                twins := texts.filter(pc.is_in(texts, cells.without_point(pointed)))
            ):
                yield (
                    f"The table {table!r} has {len(twins):,} ids twice, as {twins[0]} and "
                    f"{twins[0]}.0. If those are the same, spell them one way in all files."
                )


def _texts(known: Vocabulary) -> pa.Array:
    buffers = pa.py_buffer(known.offsets), pa.py_buffer(known.text)
    return pa.LargeStringArray.from_buffers(len(known), *buffers)


def _mean_weight(rows: Parsed) -> float | None:
    if "weight" not in rows.schema.names:
        return None
    return sum(float((piece / len(rows)).sum()) for piece in rows.numbers("weight"))


def _ids(
    rows: Parsed, index: int, column: str, encoder: Encoder, respell: bool
) -> Iterator[Array | Ragged]:
    """One for each batch of `rows`."""
    known, pieces = encoder.vocabularies[encoder.features[column]], rows.column(f"id_{index}")

    def next_run() -> list[Array | Ragged]:
        # Each lookup builds a hash table of the vocabulary, so it must serve as many ids.
        run, size, wanted = [], 0, 1 if isinstance(known, Numbering) else 2 * len(known) + 1
        while size < wanted and (piece := next(pieces, None)) is not None:
            run.append(piece)
            size += len(flat_ids(piece))
        if not run:
            return []
        texts = list(map(flat_ids, run))
        found = _rows(known, pa.chunked_array(texts), respell)
        each = np.split(found, np.cumsum([len(x) for x in texts])[:-1])
        if (how := encoder.multi.get(column)) is None:
            return list(each)
        return [
            how.arrange(ids, bags.flatten().field("weight").to_numpy(), np.diff(bags.offsets))
            for ids, bags in zip(each, run, strict=True)
        ]

    return chain.from_iterable(iter(next_run, []))


def _rows(known: Known, ids: pa.ChunkedArray, respell: bool) -> Array:
    """With `respell`, an unknown 42 may be a known 42.0, and the reverse, as in a request."""
    if isinstance(known, Numbering):
        numbers = numbers_of(known.kind, len(known.seen), ids.combine_chunks())
        return np.where((numbers >= 0) & known.seen[numbers], numbers + 1, 0).astype(np.int32)
    texts = _texts(known)

    def look_up(wanted: pa.ChunkedArray) -> Array:
        rows = pc.add(pc.index_in(wanted.cast(pa.large_string()), texts), 1)
        return rows.fill_null(UNKNOWN_ROW).to_numpy().astype(np.int32)

    rows = look_up(ids)
    if respell and len(unknown := np.flatnonzero(rows == UNKNOWN_ROW)):
        given = ids.take(unknown).combine_chunks()
        for other in cells.other_spellings(given):
            rows[unknown] = np.where(rows[unknown], rows[unknown], look_up(other))
    return rows
