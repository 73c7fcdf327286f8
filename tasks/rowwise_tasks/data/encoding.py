"""Encodes the parsed splits as the numbers that a model takes, and caches the result."""

import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise.arrays import Array
from rowwise.encoding.encoder import Encoder
from rowwise.encoding.spelling import WHOLE_WITH_POINT
from rowwise.encoding.vocabulary import Vocabulary
from rowwise.families.tasks import Task
from rowwise.inference.vectors import texts_of
from rowwise_tasks.data import cells, example_file, threads
from rowwise_tasks.data.cache import Cache
from rowwise_tasks.data.example_file import ExampleFile
from rowwise_tasks.data.ids import rows_by_piece
from rowwise_tasks.data.parsed import Parsed
from rowwise_tasks.data.progress import Progress, no_progress
from rowwise_tasks.data.splits import Splits
from rowwise_tasks.spec.data import SPLITS
from rowwise_tasks.spec.job import JobSpec

_FEW_IDS = 10_000


class Encoded(NamedTuple):
    """The encoded examples of each split."""

    train: ExampleFile
    validation: ExampleFile
    test: ExampleFile


def encode(
    cache: Cache, spec: JobSpec, splits: Splits, encoder: Encoder, progress: Progress = no_progress
) -> Encoded:
    """Return the splits as encoded examples, from the cache if it has them."""
    is_warm = spec.warm_start is not None  # Its vocabularies may have the parent's spellings.

    task = spec.task

    def fill(folder: Path) -> None:
        for split in SPLITS:
            rows: Parsed = getattr(splits, split)
            respell = split != "train" or is_warm
            ids = [encoded_column(rows, column, encoder, respell) for column in encoder.features]
            if item := spec.data.item if spec.task.ranks_items else None:
                log_shares = np.log(
                    np.maximum(counts_of(rows, item, encoder, respell), 1) / max(1, len(rows))
                )
            mean_weight = _mean_weight(rows)
            with example_file.writing(folder / split, encoder) as writer:
                for batch, columns, codes in threads.ahead(_coded(rows, ids, encoder)):
                    if item:
                        labels = log_shares[columns[list(encoder.features).index(item)]]
                    else:
                        labels = task.standardize(_labels_of(batch, task), encoder.label)
                    weights = batch["weight"].to_numpy() / mean_weight if mean_weight else 1
                    writer.write(encoder.joined(columns), codes, labels, weights)
                    progress(f"encoding the {split} rows", writer.rows / len(rows))

    fingerprint = hashlib.sha256()
    for array in encoder.to_arrays().values():
        fingerprint.update(array.data)
    folder = cache.folder(
        [splits.key, fingerprint.hexdigest(), is_warm], splits.dataset_ids, fill, progress
    )
    return Encoded(*(ExampleFile(folder / split, encoder) for split in SPLITS))


def _labels_of(batch: pa.RecordBatch, task: Task) -> Array:
    """Return a batch's labels: a vector or, for several, a matrix with NaN for a blank."""
    each = [batch[f"label_{i}"].to_numpy(zero_copy_only=False) for i in range(len(task.labels))]
    return np.stack(each, axis=1) if task.has_heads else each[0]


def _coded(
    rows: Parsed, ids: list[Iterator[Any]], encoder: Encoder
) -> Iterator[tuple[pa.RecordBatch, list[Any], Array]]:
    """Yield each batch's columns other than ids, its encoded ids, and its numeric inputs' codes."""
    transforms = list(encoder.numeric.values())

    def code(batch: pa.RecordBatch, index: int) -> Array:
        return transforms[index].code(batch[f"numeric_{index}"].to_numpy(zero_copy_only=False))

    others = [name for name in rows.schema.names if not name.startswith(("id_", "group_"))]
    for batch in rows.batches(*others or ["id_0"]):
        codes = threads.each(partial(code, batch), range(len(transforms)))
        yield batch, threads.each(next, ids), np.array(codes, np.float32).reshape(-1, len(batch)).T


def unknown_id_warnings(encoded: Encoded) -> Iterator[str]:
    """Yield a warning for each column whose ids are over 90% blank or unknown in some split."""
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
    """Yield warnings about vocabularies that seem to have one id in two spellings."""
    for table, known in encoder.vocabularies.items():
        if isinstance(known, Vocabulary):
            texts = texts_of(known)
            pointed = texts.filter(pc.match_substring_regex(texts, WHOLE_WITH_POINT))
            if len(pointed) and len(
                twins := texts.filter(pc.is_in(texts, cells.without_point(pointed)))
            ):
                yield (
                    f"The table {table!r} has {len(twins):,} ids twice, as {twins[0]} and "
                    f"{twins[0]}.0. If those are the same, spell them one way in all files."
                )
            yield from _near_duplicates(table, texts)


def _near_duplicates(table: str, texts: pa.Array) -> Iterator[str]:
    """Yield a warning if some ids differ only by case, a final period or Unicode form.

    Among many generated ids some differ by case alone, so a large table is checked only for Unicode
    form.
    """
    if len(texts) <= _FEW_IDS:
        bare = pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(texts, "NFKD")), ".")
    else:
        texts = texts.filter(pc.invert(pc.string_is_ascii(texts)))
        bare = pc.utf8_normalize(texts, "NFD")
    firsts = pc.index_in(bare, bare).to_numpy()
    if len(again := np.flatnonzero(firsts != np.arange(len(bare)))):
        one, other = (texts[int(x)].as_py()[:100] for x in (firsts[again[0]], again[0]))
        yield (
            f"In the table {table!r}, {len(again):,} of the ids differ from another only by case, "
            f"a last period or Unicode form, as {one!a} and {other!a} do. They count as "
            "different ids. If they are the same, spell them one way."
        )


def _mean_weight(rows: Parsed) -> float | None:
    if "weight" not in rows.schema.names:
        return None
    return sum(float((piece / len(rows)).sum()) for piece in rows.numbers("weight"))


def raw_column(rows: Parsed, column: str, encoder: Encoder) -> Iterator[pa.Array]:
    """Yield a single-valued id column's texts in pieces, before they are looked up."""
    return (piece.dictionary_decode() for piece in _pieces(rows, column, encoder))


def _pieces(rows: Parsed, column: str, encoder: Encoder) -> Iterator[pa.Array]:
    return rows.column(f"id_{list(encoder.features).index(column)}")


def encoded_column(rows: Parsed, column: str, encoder: Encoder, respell: bool) -> Iterator[Any]:
    """Yield a column's table rows for each batch: an array or, if it is multi-valued, `Bags`.

    With `respell`, an unknown id is also tried in its other spellings.
    """
    pieces, how = _pieces(rows, column, encoder), encoder.multi.get(column)
    for bags, ids in rows_by_piece(encoder.known_in(column), pieces, respell):
        if how is None:
            yield ids
        else:
            yield how.arrange(ids, bags.flatten().field("weight").to_numpy(), np.diff(bags.offsets))


def counts_of(rows: Parsed, column: str, encoder: Encoder, respell: bool) -> Array:
    """Return how often each row of a column's table occurs in these rows."""
    counts = np.zeros(encoder.known_in(column).rows, np.int64)
    for ids in encoded_column(rows, column, encoder, respell):
        np.add.at(counts, ids, 1)
    return counts
