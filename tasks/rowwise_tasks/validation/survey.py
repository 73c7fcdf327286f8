"""Holds a spec against the start of its files: their columns, their cells, and how many ids."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

import pyarrow as pa

from rowwise.settings.faults import Fault
from rowwise_tasks.data import labels, sample
from rowwise_tasks.data.columns import Columns
from rowwise_tasks.data.data_file import MOST_NOTES, EmptyFile
from rowwise_tasks.data.notations import Notations, Undecided
from rowwise_tasks.data.opening import opened
from rowwise_tasks.data.sources import Source, Sources
from rowwise_tasks.errors import Refusal
from rowwise_tasks.spec.data import SPLITS, Entry, Format, Split
from rowwise_tasks.spec.fields import Path
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.validation.consistency import column_uses

_SAMPLED_FILES = 8
"""Of each split. Of the others, only the header is read."""
_SAMPLED_BYTES = 32 << 20
"""Of a split's rows in memory."""


@dataclass
class Survey:
    faults: list[Fault] = field(default_factory=list)
    warnings: list[Fault] = field(default_factory=list)
    table_rows: dict[str, int] = field(default_factory=dict)
    """An estimate for each table, if the training files could be read."""


def expanded(sources: Sources, spec: JobSpec, splits: Collection[Split] = SPLITS) -> JobSpec:
    """With each glob's files in its place, so that a file added later changes no running job."""

    def files(entry: str | Entry) -> list[str | Entry]:
        if isinstance(entry, str):
            return list(sources.expand(entry))
        return [entry.model_copy(update={"source": x}) for x in sources.expand(entry.source)]

    changes: dict[str, list[str | Entry]] = {}
    for split in splits:
        given = list(spec.data.entries(split).values())
        if (found := [file for entry in given for file in files(entry)]) != given:
            changes[split] = found
    return spec.model_copy(update={"data": spec.data.model_copy(update=changes)})


def survey_of(sources: Sources, spec: JobSpec, at_fault: Collection[Path]) -> Survey:
    """`at_fault` are the fields that could not be parsed, and hold stand-ins."""
    surveyor = _Surveyor(sources, spec, at_fault)
    result, classes = surveyor.result, surveyor.columns.classes
    samples, share_seen = surveyor.visit("train")
    is_whole = not result.faults and bool(samples) and share_seen == 1
    if is_whole:
        result.faults += _doomed(spec, samples, classes)
    if classes:
        classes.is_closed = is_whole
        others = classes.seen - classes.positive - classes.negative
        if others and len(classes.seen - classes.positive) > 1:
            detail = f"{labels.listed(others)} will count as negative. List them to confirm it."
            result.warnings.append(Fault(("data", "negative_label"), detail))
    surveyor.visit("validation")
    surveyor.visit("test")
    result.warnings += _idle_settings(spec)

    ids: dict[str, list[pa.Array]] = {}
    for column, name in spec.embedding.table_of.items():
        found = (each.ids[column] for each in samples if column in each.ids)
        ids.setdefault(name, []).extend(chunk for chunks in found for chunk in chunks.chunks)
    for name, table in spec.embedding.all_tables.items():
        seen = pa.chunked_array(ids.get(name, []), pa.string())
        known = table.vocabulary_size or sample.estimate_ids(seen, share_seen, table.min_count)
        result.table_rows[name] = known + 1
    return result


def survey_of_test(sources: Sources, spec: JobSpec, classes: Collection[str]) -> Survey:
    """Of `data.test` alone, for a model whose training rows had these text labels."""
    surveyor = _Surveyor(sources, spec, ())
    if surveyor.columns.classes:
        surveyor.columns.classes.close_on(classes)
    surveyor.visit("test")
    return surveyor.result


class _Surveyor:
    def __init__(self, sources: Sources, spec: JobSpec, at_fault: Collection[Path]) -> None:
        self.result, self.columns = Survey(), Columns.of(spec)
        self._sources, self._spec, self._at_fault = sources, spec, at_fault
        self._notations, self._has_seen_all = Notations(spec.data.notations), True
        if ("data", "positive_label") in at_fault:
            self.columns = replace(self.columns, label=None)

    def visit(self, split: Split) -> tuple[list[sample.Sample], float]:
        """The samples, and about which share of the split's rows they have."""
        if any(known[:2] == ("data", "format") for known in self._at_fault):
            self._files(split)
            return [], 0
        samples: list[sample.Sample] = []
        sampled_bytes = other_bytes = 0
        faults, notes = len(self.result.faults), list[Fault]()
        files = self._files(split)
        room = _SAMPLED_BYTES // max(1, min(len(files), _SAMPLED_FILES))
        failed: set[Path] = set()
        for path, source, form in files:
            try:
                if path in failed:
                    continue
                if found := self._read(
                    path, source, form, room * (len(samples) < _SAMPLED_FILES), notes
                ):
                    samples.append(found)
                    sampled_bytes += source.size
                else:
                    other_bytes += source.size
            except Refusal as error:
                if isinstance(error, EmptyFile) and len(files) > 1:
                    notes.append(Fault(path, f"{source.name} has no rows, and is passed over."))
                else:
                    self.result.faults.append(Fault(path, str(error)))
                    failed.add(path)
        share = sum(s.rows for s in samples) / max(1, sum(s.file_rows for s in samples))
        share *= sampled_bytes / max(1, sampled_bytes + other_bytes)
        is_sound = len(self.result.faults) == faults
        if (
            files
            and is_sound
            and not other_bytes
            and not any(s.rows or not self.columns.names for s in samples)
        ):
            self.result.faults.append(Fault(("data", split), "Its files have no rows."))
        elif files:
            notes += self._conclude(split, samples, is_sound and share == 1)
        self.result.warnings += notes[:MOST_NOTES]
        return samples, share

    def _files(self, split: Split) -> list[tuple[Path, Source, Format]]:
        files = []
        for path, (given, form) in self._spec.data.inputs(split).items():
            if not any(known[: len(path)] == path for known in self._at_fault):
                try:
                    files += [
                        (path, self._sources.get(x), form) for x in self._sources.expand(given)
                    ]
                except Refusal as error:
                    self.result.faults.append(Fault(path, str(error)))
        return files

    def _read(
        self, path: Path, source: Source, form: Format, room: int, notes: list[Fault]
    ) -> sample.Sample | None:
        """With no `room` for its rows, only the file's header is read."""
        uses, is_training = column_uses(self._spec), path[1] == "train"
        if not is_training:
            uses.pop(("data", "time_column"), None)
        size = sample.HEAD_BYTES if room else sample.HEADER_BYTES
        with opened(source, form, set(uses.values()), at_most=size) as head:
            if not is_training and self.columns.lacks_weights(head.positions):
                column = uses.pop(("data", "weight_column"))
                head.notes.append(f"{source.name} has no {column!r}, so each of its rows weighs 1.")
            lacking = {use: why for use, name in uses.items() if (why := head.fault(name))}
            self.result.faults += [Fault(use, why) for use, why in lacking.items()]
            present = {name for use, name in uses.items() if use not in lacking}
            columns, found = self.columns.among(present), None
            if not is_training:
                columns = replace(columns, time=None)
            if room and not any(head.is_too_large_to_sample(head.positions(x)[0]) for x in present):
                found = sample.read(head, columns, self._notations.of_file(object()), room)
            notes += [Fault(path, note) for note in head.notes]
            return found

    def _conclude(self, split: Split, samples: list[sample.Sample], is_whole: bool) -> list[Fault]:
        """Check what only a whole split shows. Returns the warnings."""
        self._has_seen_all &= is_whole
        known = set(self._notations.notes)
        try:
            self._notations.settle(self._has_seen_all)
        except Undecided as error:
            self.result.faults.append(Fault(("data", split), str(error)))
            self._has_seen_all = False
        values = set().union(*(each.label_values for each in samples))
        if split != "train" and is_whole and self.columns.binary and len(values) == 1:
            detail = (
                f"{self.columns.label!r} is {'positive' if values.pop() else 'negative'} in all "
                f"{sum(each.rows for each in samples):,} {split} rows, and a binary task needs "
                "one of each class. Add rows of the other class."
            )
            self.result.faults.append(Fault(("data", split), detail))
        notes = self._notations.notes.items()
        return [Fault(("data", split), note) for key, note in notes if key not in known]


def _idle_settings(spec: JobSpec) -> Iterator[Fault]:
    data = spec.data
    if not data.time_column and any(x.format.date_order for x in data.inputs("train").values()):
        detail = "It has no effect, as only data.time_column is read as dates."
        yield Fault(("data", "format", "date_order"), detail)
    # A warm start has its parent's, whichever of them it still needs.
    for column in () if spec.warm_start else data.notations or ():
        if column not in Columns.of(spec).names:
            yield Fault(
                ("data", "notations", column), "It has no effect, as no such column is read."
            )


def _doomed(
    spec: JobSpec, whole_files: list[sample.Sample], classes: labels.Classes | None
) -> Iterator[Fault]:
    """What the trainer would fail on, and can be seen here because all rows were read."""
    rows, fraction = sum(s.rows for s in whole_files), spec.data.validation_fraction
    if fraction and round(rows * fraction) in (0, rows):
        detail = f"Of {rows} rows, it leaves one split with none. Change it, or add rows."
        yield Fault(("data", "validation_fraction"), detail)
    if spec.task.has_classes and len(set().union(*(s.label_values for s in whole_files))) == 1:
        detail = "All training rows are of one class, and a binary task needs both."
        if classes:
            labelled = f"Their labels are {labels.listed(classes.seen)}."
            yield Fault(("data", "positive_label"), f"{detail} {labelled}")
        else:
            yield Fault(("data", "label"), f"{detail} Add rows.")
