"""Parses a job's files once, into one file for each of training, validation and test."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rowwise.encoding.notation import Notation
from rowwise_tasks.data import labels
from rowwise_tasks.data.cache import Cache
from rowwise_tasks.data.columns import Columns
from rowwise_tasks.data.data_file import MOST_NOTES, DataFile, skip_if_empty
from rowwise_tasks.data.downsampling import downsample
from rowwise_tasks.data.holding_out import hold_out
from rowwise_tasks.data.joining import SideTable, joined
from rowwise_tasks.data.notations import FileEvidence, Notations
from rowwise_tasks.data.opening import opened
from rowwise_tasks.data.parsed import Parsed, writing
from rowwise_tasks.data.progress import Progress, no_progress
from rowwise_tasks.data.sources import Sources
from rowwise_tasks.errors import Refusal
from rowwise_tasks.spec.data import SIDE_FILES, SPLITS, Format, SideFile, Split, is_dataset_id
from rowwise_tasks.spec.job import JobSpec

_SAMPLED = "sampled"
_SUMMARY = "found.json"
_COPYING = 0.15
"""About the share of a file's time that goes by before its first row is parsed."""
_BLOCKS_A_BATCH = 16
_POSITION = pa.field("position", pa.int64())


class Splits(NamedTuple):
    """A job's parsed rows, and what reading its files has shown."""

    key: str
    """The name of the cache entry, which identifies these rows."""
    train: Parsed
    validation: Parsed
    test: Parsed
    classes: dict[str, Sequence[str]]
    """The text labels of the training files."""
    dataset_ids: list[str]
    notations: dict[str, Notation]
    """How the training files write their columns."""
    notes: list[str]
    """Warnings about what the readers skipped or guessed."""
    side_files: dict[SideFile, Parsed]
    """The rows of any side files. Each has its ids in the field `user`."""
    unsampled: Parsed
    """The training rows with all their negatives, which tell what each user has seen."""


def hashes(
    sources: Sources,
    spec: JobSpec,
    progress: Progress = no_progress,
    splits: Collection[Split] = SPLITS,
) -> dict[str, str]:
    """Return the SHA-256 of each source that is not an upload, and so might change."""
    return {
        name: sources.get(name).sha256(partial(progress, f"checking {name}"))
        for name in spec.data.sources(*splits, *SIDE_FILES)
        if not is_dataset_id(name)
    }


def require_unchanged(files: Mapping[str, str], saved: Mapping[str, str], remedy: str) -> None:
    """Refuse files whose hashes differ from the `saved` ones. `remedy` ends the message."""
    for name, sha256 in saved.items():
        if files[name] != sha256:
            raise Refusal(f"{name} has changed since the checkpoint, {remedy}")


def load(
    sources: Sources,
    cache: Cache,
    spec: JobSpec,
    files: Mapping[str, str],
    progress: Progress = no_progress,
    trained_classes: Mapping[str, Sequence[str]] | None = None,
) -> Splits:
    """Return a job's parsed splits, from the cache if it has them.

    Args:
        sources: Finds the files.
        cache: Keeps the result.
        spec: The job's spec.
        files: The result of `hashes`, which the files must still match.
        progress: Is told of each stage.
        trained_classes: For an evaluation, the model's text labels. If they are given, even as an
            empty dict, only the test files are read.
    """
    data, columns = spec.data, replace(Columns.of(spec), codes_ids=True)
    wanted: tuple[Split, ...] = SPLITS if trained_classes is None else ("test",)

    notations, notes = Notations(data.notations), list[str]()

    of_sides: dict[str, Columns] = {
        x: columns.of_side_file(*join) for x, join in data.joins.items()
    }
    sides: list[SideTable] = []
    rows_read = 0

    def batches(
        name: str, form: Format, split: Split | SideFile, needed: Columns, scratch: Path
    ) -> Iterator[pa.RecordBatch]:
        source = sources.get(name)
        stage = partial(_part, progress, f"reading {source.name}")
        copied = partial(stage, 0, _COPYING)
        with opened(
            source, form, needed.names, scratch=scratch, on_progress=copied, sha256=files.get(name)
        ) as file:
            file.blocks_a_batch = _BLOCKS_A_BATCH
            evidence = notations.of_file((name, form.model_dump_json()))
            for batch, share in _batches(file, needed, evidence, may_lack_weights=split != "train"):
                yield batch
                stage(_COPYING, 1, share)
            notes.extend(file.notes)

    def parse(split: Split | SideFile, target: Path) -> None:
        nonlocal rows_read
        if is_side := split in of_sides:
            needed = whole = of_sides[split]
        else:
            whole = columns if split == "train" or data.history else replace(columns, time=None)
            needed = whole.without(data.joined_columns)
        # Rows of the same time keep their order in the files, even once they are split.
        is_ordered, schema = data.history and not is_side, whole.schema
        inputs = data.inputs(split).values() if is_side or split in wanted else ()
        with writing(target, schema.append(_POSITION) if is_ordered else schema) as writer:
            for name, form in inputs:
                with skip_if_empty(len(inputs)):
                    for batch in batches(name, form, split, needed, target.parent):
                        batch = joined(batch, needed, whole, [] if is_side else sides)
                        numbers = np.arange(rows_read, rows_read := rows_read + len(batch))
                        writer.write(
                            batch.append_column(_POSITION, pa.array(numbers))
                            if is_ordered
                            else batch
                        )
        notes.extend(note for side in sides for note in side.take_note(split))
        if notations.settle():
            parse(split, target)

    def fill(folder: Path) -> None:
        holds_out = data.holds_out and "train" in wanted
        for side in data.joins:
            parse(side, folder / side)
            sides.append(SideTable(side, Parsed(folder / side), of_sides[side]))
        parse("train", folder / ("all" if holds_out else "train"))
        learned = notations.learned()
        classes = labels.seen(columns.labels) if trained_classes is None else trained_classes
        labels.close(columns.labels, classes)
        if holds_out:
            hold_out(spec, Parsed(folder / "all"), folder, progress)
            (folder / "all").unlink()
        else:
            parse("validation", folder / "validation")
        if data.negative_sample_rate and "train" in wanted:
            rate, seed = data.negative_sample_rate, spec.training.seed
            downsample(Parsed(folder / "train"), folder / _SAMPLED, rate, seed, progress)
        parse("test", folder / "test")
        warnings = list(dict.fromkeys([*notations.notes.values(), *notes]))[:MOST_NOTES]
        (folder / _SUMMARY).write_text(json.dumps([classes, learned, warnings]))

    is_random = data.negative_sample_rate or (data.validation_fraction and not data.time_column)
    seed = spec.training.seed if is_random else None
    key = [data.model_dump(exclude={"transforms"}), repr(columns), seed, files, trained_classes]
    dataset_ids = list(filter(is_dataset_id, data.sources(*wanted, *SIDE_FILES)))
    folder = cache.folder(key, dataset_ids, fill, progress)
    train, validation, test = (Parsed(folder / split) for split in SPLITS)
    classes, learned, warnings = json.loads((folder / _SUMMARY).read_text())
    kept = {column: Notation(*fields) for column, fields in learned.items()}
    found = classes, dataset_ids, kept, warnings, {x: Parsed(folder / x) for x in data.joins}
    sampled = Parsed(folder / _SAMPLED) if (folder / _SAMPLED).exists() else train
    return Splits(folder.name, sampled, validation, test, *found, train)


def _batches(
    file: DataFile, columns: Columns, evidence: FileEvidence, may_lack_weights: bool
) -> Iterator[tuple[pa.RecordBatch, float]]:
    """Yield a file's parsed batches with the share read, and weights of 1 if it may lack them."""
    is_unweighted = may_lack_weights and columns.lacks_weights(file.positions)
    for raw, typed in file.read(
        replace(columns, weight=None) if is_unweighted else columns, evidence
    ):
        if is_unweighted:
            typed = typed.append_column("weight", pa.array(np.ones(raw.rows)))
        yield typed, raw.share_read


def _part(progress: Progress, stage: str, begin: float, end: float, share: float) -> None:
    """Report the `share` of a part that spans from `begin` to `end` of its stage."""
    progress(stage, begin + (end - begin) * share)
