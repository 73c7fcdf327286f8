"""Encodes the parsed splits as the numbers that a model takes, and caches the result."""

import hashlib
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowwise.arrays import Array
from rowwise.encoding.bags import Bags
from rowwise.encoding.encoder import Encoder
from rowwise.encoding.spelling import WHOLE_WITH_POINT
from rowwise.encoding.vocabulary import Vocabulary
from rowwise.families.tasks import Task
from rowwise.inference.catalog import Catalog
from rowwise.inference.users import Latest
from rowwise.inference.vectors import texts_of
from rowwise_tasks.data import cells, example_file, threads
from rowwise_tasks.data.cache import Cache
from rowwise_tasks.data.encoded_columns import counts_of, encoded_column
from rowwise_tasks.data.events import timeline_of, timeline_warnings
from rowwise_tasks.data.example_file import ExampleFile
from rowwise_tasks.data.parsed import Parsed
from rowwise_tasks.data.progress import Progress, no_progress
from rowwise_tasks.data.splits import Splits
from rowwise_tasks.data.timeline import Past
from rowwise_tasks.spec.data import SPLITS, Split
from rowwise_tasks.spec.job import JobSpec

_FEW_IDS = 10_000
_LATEST, _WARNINGS = "latest.npz", "warnings.json"


class Encoded(NamedTuple):
    """The encoded examples of each split."""

    train: ExampleFile
    validation: ExampleFile
    test: ExampleFile


def encode(
    cache: Cache,
    spec: JobSpec,
    splits: Splits,
    encoder: Encoder,
    progress: Progress = no_progress,
    earlier: Latest | None = None,
) -> Encoded:
    """Return the splits as encoded examples, from the cache if it has them.

    With `data.history`, the `earlier` items of a trained model come before those of the rows.
    """
    is_warm = spec.warm_start is not None  # Its vocabularies may have the parent's spellings.
    in_windows = spec.model.kind.is_sequential

    def write(folder: Path, split: Split, histories: Iterator[Past] | None) -> None:
        rows: Parsed = getattr(splits, split)
        respell, task, names = split != "train" or is_warm, spec.task, list(spec.embedding.table_of)
        ids = [encoded_column(rows, column, encoder, respell) for column in names]
        if item := spec.data.item if task.ranks_items else None:
            counts = counts_of(rows, item, encoder, respell)
            log_shares = np.log(np.maximum(counts, 1) / max(1, len(rows)))
        mean_weight, done = _mean_weight(rows), 0
        with example_file.writing(folder / split, encoder) as writer:
            for batch, columns, codes in threads.ahead(_coded(rows, ids, encoder)):
                if item:
                    labels = log_shares[columns[names.index(item)]]
                else:
                    labels = task.standardize(_labels_of(batch, task), encoder.label)
                weights = batch["weight"].to_numpy() / mean_weight if mean_weight else 1
                past = next(histories) if histories else None
                joined = encoder.joined([*columns, past.bags] if past else columns)
                if past and in_windows and split == "train":
                    assert isinstance(joined, Bags)
                    kept = np.flatnonzero(past.ends_window)
                    joined, codes, labels = joined.take(kept), codes[kept], labels[kept]
                writer.write(joined, codes, labels, weights)
                progress(f"encoding the {split} rows", (done := done + len(batch)) / len(rows))

    def fill(folder: Path) -> None:
        if not encoder.history:
            for split in SPLITS:
                write(folder, split, None)
            return
        with TemporaryDirectory(dir=folder) as scratch:
            timeline = timeline_of(Path(scratch), spec.data, splits, encoder, earlier, progress)
            for index, split in enumerate(SPLITS):
                sizes = map(len, getattr(splits, split).column("time"))
                write(folder, split, timeline.past(index, sizes))
        warnings = list(timeline_warnings(timeline, spec.data, splits, earlier))
        (folder / _WARNINGS).write_text(json.dumps(warnings))
        np.savez(
            folder / _LATEST, allow_pickle=False, **Catalog(latest=timeline.latest).to_arrays()
        )

    fingerprint = hashlib.sha256()
    for array in (*encoder.to_arrays().values(), *Catalog(latest=earlier).to_arrays().values()):
        fingerprint.update(array.data)
    key = [splits.key, fingerprint.hexdigest(), is_warm, in_windows, repr(spec.data.history)]
    folder = cache.folder(key, splits.dataset_ids, fill, progress)
    return Encoded(*(ExampleFile(folder / split, encoder) for split in SPLITS))


def latest_of(examples: Encoded) -> Latest | None:
    """Return each user's latest items, if the rows were encoded with histories."""
    if not (path := examples.train.folder / _LATEST).exists():
        return None
    with np.load(path) as arrays:
        return Catalog.from_arrays(arrays.__getitem__).latest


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

    others = [name for name in rows.schema.names if not name.startswith(("id_", "group_", "user"))]
    for batch in rows.batches(*others or ["id_0"]):
        codes = threads.each(partial(code, batch), range(len(transforms)))
        yield batch, threads.each(next, ids), np.array(codes, np.float32).reshape(-1, len(batch)).T


def encoding_warnings(encoded: Encoded) -> Iterator[str]:
    """Yield warnings about the rows' histories, and about columns of mostly unknown ids."""
    if (path := encoded.train.folder / _WARNINGS).exists():
        yield from json.loads(path.read_text())
    yield from _unknown_id_warnings(encoded)


def _unknown_id_warnings(encoded: Encoded) -> Iterator[str]:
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
