"""Parses a job's files once, into one Arrow file of training rows and one of validation rows."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from rowwise_tasks.data import order
from rowwise_tasks.data.cache import Cache
from rowwise_tasks.data.csv_file import Columns, CsvFile
from rowwise_tasks.data.sources import BadFile, Sources
from rowwise_tasks.spec.job import JobSpec, is_dataset_id
from rowwise_tasks.store.blobs import CHUNK_SIZE


class Splits(NamedTuple):
    """The tables are memory-mapped, and have the schema of `columns_of`."""

    key: str
    train: pa.Table
    validation: pa.Table


def columns_of(spec: JobSpec) -> Columns:
    data = spec.data
    ids = tuple(spec.embedding.table_of)
    return Columns(ids, tuple(data.numeric), data.label, data.task == "binary")


def hashes(sources: Sources, spec: JobSpec) -> dict[str, str]:
    """The SHA-256 of each source that is no upload, and so might change."""
    return {s: sources.get(s).sha256() for s in spec.data.all_sources if not is_dataset_id(s)}


def load(sources: Sources, cache: Cache, spec: JobSpec, files: Mapping[str, str]) -> Splits:
    """`files` are the `hashes`."""
    data, columns = spec.data, columns_of(spec)

    def parse(names: Iterable[str], target: Path) -> None:
        copy = target.with_suffix(".csv")
        with pa.ipc.new_file(str(target), columns.schema) as writer:
            for name in names:
                source = sources.get(name)
                with source.open() as stored, copy.open("wb") as file:
                    shutil.copyfileobj(stored, file, CHUNK_SIZE)
                if name in files and source.sha256() != files[name]:
                    raise BadFile(f"{name} changed while it was read. Submit the job again.")
                for batch in CsvFile(copy, source.name, data.format, columns.names).batches(
                    columns
                ):
                    writer.write(batch)
        copy.unlink(missing_ok=True)

    def fill(folder: Path) -> None:
        if data.validation_fraction:
            parse(data.sources("train").values(), folder / "all")
            _hold_out(folder, spec.training.seed, data.validation_fraction)
        else:
            parse(data.sources("train").values(), folder / "train")
            parse(data.sources("validation").values(), folder / "validation")

    seed = spec.training.seed if data.validation_fraction else None
    folder = cache.folder([data.model_dump(), columns, seed, files], data.dataset_ids, fill)
    return Splits(folder.name, _mapped(folder / "train"), _mapped(folder / "validation"))


def _hold_out(folder: Path, seed: int, fraction: float) -> None:
    table = _mapped(folder / "all")
    with (
        pa.ipc.new_file(str(folder / "train"), table.schema) as train,
        pa.ipc.new_file(str(folder / "validation"), table.schema) as validation,
    ):
        for start in range(0, len(table), order.SPLIT_ROWS):
            rows = table.slice(start, order.SPLIT_ROWS)
            held = order.held_out(seed, fraction, start, start + len(rows))
            train.write(rows.filter(~held))
            validation.write(rows.filter(held))
    (folder / "all").unlink()


def _mapped(path: Path) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()
