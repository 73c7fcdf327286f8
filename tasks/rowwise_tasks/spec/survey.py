"""Holds a spec against the start of its files: their columns, their cells, and how many ids."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from rowwise_tasks.data import sample
from rowwise_tasks.data.csv_file import Columns, CsvFile
from rowwise_tasks.data.sources import Sources
from rowwise_tasks.errors import Fault, Refusal
from rowwise_tasks.spec.consistency import column_uses
from rowwise_tasks.spec.job import JobSpec, Path


@dataclass
class Survey:
    faults: list[Fault] = field(default_factory=list)
    warnings: list[Fault] = field(default_factory=list)
    table_rows: dict[str, int] = field(default_factory=dict)
    """An estimate for each table, if the training files could be read."""


def expanded(sources: Sources, spec: JobSpec) -> JobSpec:
    """With each glob's files in its place, so that a file added later changes no running job."""

    def files(source: str) -> list[str]:
        try:
            return sources.expand(source)
        except Refusal:
            return [source]  # The survey says why.

    changes = {}
    for split in ("train", "validation"):
        given = list(spec.data.sources(split).values())
        if (found := [file for source in given for file in files(source)]) != given:
            changes[split] = found
    return spec.model_copy(update={"data": spec.data.model_copy(update=changes)})


def survey_of(sources: Sources, spec: JobSpec, at_fault: Collection[Path]) -> Survey:
    """`at_fault` are the fields that could not be parsed, and hold stand-ins."""
    result = Survey()
    uses = column_uses(spec)
    trained_on = spec.data.sources("train")
    samples: list[sample.Sample] = []
    for path, given in (trained_on | spec.data.sources("validation")).items():
        try:
            for source in map(sources.get, sources.expand(given)):
                if any(known[:2] == ("data", "format") for known in at_fault):
                    continue
                with sample.head_of(source) as head:
                    file = CsvFile(head.path, source.name, spec.data.format, set(uses.values()))
                    result.warnings += [Fault(path, note) for note in file.notes]
                    lacking = {use: why for use, name in uses.items() if (why := file.fault(name))}
                    result.faults += [Fault(use, why) for use, why in lacking.items()]
                    found = sample.read(head, file, _present(spec, file))
                if path in trained_on:
                    samples.append(found)
        except Refusal as error:
            result.faults.append(Fault(path, str(error)))
    if not result.faults and samples and all(0 < s.rows == s.file_rows for s in samples):
        result.faults += _doomed(spec, samples)
    for name, table in spec.embedding.all_tables.items():
        columns = [column for column, owner in spec.embedding.table_of.items() if owner == name]
        ids = [s.ids[column] for s in samples for column in columns if column in s.ids]
        seen = sum(s.rows for s in samples) / max(1, sum(s.file_rows for s in samples))
        chunks = [chunk for column in ids for chunk in column.chunks]
        known = sample.estimate_ids(pa.chunked_array(chunks, pa.string()), seen, table.min_count)
        result.table_rows[name] = known + 1
    return result


def _doomed(spec: JobSpec, whole_files: list[sample.Sample]) -> Iterator[Fault]:
    """What the trainer would fail on, and can be seen here because all rows were read."""
    rows, fraction = sum(s.rows for s in whole_files), spec.data.validation_fraction
    if fraction and round(rows * fraction) in (0, rows):
        detail = f"Of {rows} rows, it leaves one split with none. Change it, or add rows."
        yield Fault(("data", "validation_fraction"), detail)
    if spec.data.task == "binary" and len(set().union(*(s.label_values for s in whole_files))) == 1:
        detail = "All training rows are of one class, and a binary task needs both. Add rows."
        yield Fault(("data", "label"), detail)


def _present(spec: JobSpec, file: CsvFile) -> Columns:
    return Columns(
        ids=tuple(name for name in spec.embedding.table_of if not file.fault(name)),
        numeric=tuple(name for name in spec.data.numeric if not file.fault(name)),
        label=None if file.fault(spec.data.label) else spec.data.label,
        binary=spec.data.task == "binary",
    )
