"""Parses a job's files once, into one Arrow file for each of training, validation and test."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rowwise.models.numbers import Array
from rowwise_tasks.data import order
from rowwise_tasks.data.cache import Cache
from rowwise_tasks.data.columns import Columns
from rowwise_tasks.data.data_file import DataFile
from rowwise_tasks.data.opening import opened
from rowwise_tasks.data.parsed import Parsed, writing
from rowwise_tasks.data.progress import Progress, unwatched
from rowwise_tasks.data.sources import BadFile, Sources
from rowwise_tasks.spec.data import SPLITS, Split, is_dataset_id
from rowwise_tasks.spec.job import JobSpec

_COPYING = 0.15
"""About the share of a file's time that goes by before its first row is parsed."""


class Splits(NamedTuple):
    key: str
    train: Parsed
    validation: Parsed
    test: Parsed


def hashes(sources: Sources, spec: JobSpec, progress: Progress = unwatched) -> dict[str, str]:
    """The SHA-256 of each source that is no upload, and so might change."""
    return {
        name: sources.get(name).sha256(partial(progress, f"checking {name}"))
        for name in spec.data.all_sources
        if not is_dataset_id(name)
    }


def load(
    sources: Sources,
    cache: Cache,
    spec: JobSpec,
    files: Mapping[str, str],
    progress: Progress = unwatched,
) -> Splits:
    """`files` are the `hashes`."""
    data, columns = spec.data, Columns.of(spec)

    def parse(split: Split, target: Path) -> None:
        needed = columns if split == "train" else replace(columns, time=None)
        with writing(target, needed.schema) as writer:
            for name, form in data.inputs(split).values():
                source = sources.get(name)
                stage = partial(_part, progress, f"reading {source.name}")
                copied = partial(stage, 0, _COPYING)
                with opened(
                    source, form, needed.names, scratch=target.parent, on_progress=copied
                ) as (file, _):
                    checked = partial(stage, _COPYING, _COPYING)
                    if name in files and source.sha256(checked) != files[name]:
                        raise BadFile(f"{name} changed while it was read. Submit the job again.")
                    for batch, share in _batches(file, needed, may_lack_weights=split != "train"):
                        writer.write(batch)
                        stage(_COPYING, 1, share)

    def fill(folder: Path) -> None:
        parse("train", folder / ("all" if data.validation_fraction else "train"))
        if columns.classes:
            columns.classes.is_closed = True
        if data.validation_fraction:
            rows = Parsed(folder / "all")
            choose = _latest if data.time_column else partial(_drawn, spec.training.seed)
            _hold_out(rows, folder, choose(rows, data.validation_fraction), progress)
            (folder / "all").unlink()
        else:
            parse("validation", folder / "validation")
        parse("test", folder / "test")

    seed = spec.training.seed if data.validation_fraction and not data.time_column else None
    key = [data.model_dump(exclude={"transforms"}), repr(columns), seed, files]
    folder = cache.folder(key, data.dataset_ids, fill, progress)
    return Splits(folder.name, *(Parsed(folder / split) for split in SPLITS))


def _batches(
    file: DataFile, columns: Columns, may_lack_weights: bool
) -> Iterator[tuple[pa.RecordBatch, float]]:
    is_unweighted = may_lack_weights and columns.lacks_weights(file.positions)
    for raw, typed in file.read(replace(columns, weight=None) if is_unweighted else columns):
        if is_unweighted:
            typed = typed.append_column("weight", pa.array(np.ones(raw.rows)))
        yield typed, raw.share_read


Choice = Callable[[int, pa.RecordBatch], Array]
"""Which rows of the batch that starts at this row are held out."""


def _drawn(seed: int, rows: Parsed, fraction: float) -> Choice:
    def choose(start: int, batch: pa.RecordBatch) -> Array:
        first = start - start % order.SPLIT_ROWS
        held = order.held_out(seed, fraction, first, min(first + order.SPLIT_ROWS, len(rows)))
        return held[start - first :][: len(batch)]

    return choose


def _latest(rows: Parsed, fraction: float) -> Choice:
    """Rows of one time stay together, so the share is as near the fraction as that allows."""
    times, counts = np.unique(rows.sample("time"), return_counts=True)
    from_each_on = np.cumsum(counts[::-1])[::-1] / counts.sum()
    cut = times[1 + np.argmin(np.abs(from_each_on[1:] - fraction))] if len(times) > 1 else np.inf
    return lambda _, batch: batch["time"].to_numpy() >= cut


def _hold_out(rows: Parsed, folder: Path, choose: Choice, progress: Progress) -> None:
    start = 0
    with (
        writing(folder / "train", rows.schema) as train,
        writing(folder / "validation", rows.schema) as validation,
    ):
        for batch in rows.batches():
            held = choose(start, batch)
            train.write(batch.filter(~held))
            validation.write(batch.filter(held))
            start += len(batch)
            progress("holding out the validation rows", start / len(rows))


def _part(progress: Progress, stage: str, begin: float, end: float, share: float) -> None:
    progress(stage, begin + (end - begin) * share)
