"""Checks a spec against a sample of its files, and estimates how many ids its tables will have."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from rowwise.settings.faults import Fault
from rowwise_tasks.data import labels, sample
from rowwise_tasks.data.columns import Columns
from rowwise_tasks.data.data_file import MOST_NOTES, EmptyFile
from rowwise_tasks.data.notations import Notations, Undecided
from rowwise_tasks.data.opening import opened
from rowwise_tasks.data.pretrained import VectorFile
from rowwise_tasks.data.sources import Source, Sources
from rowwise_tasks.errors import Refusal
from rowwise_tasks.spec.data import SOURCE_FIELDS, Entry, Format, SideFile, Split
from rowwise_tasks.spec.fields import Path
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.validation.consistency import column_uses
from rowwise_tasks.validation.side_files import side_faults

_SAMPLED_FILES = 8
"""How many files of each split are sampled. Only the header of the others is read."""
_SAMPLED_BYTES = 32 << 20
"""The most memory that the sampled rows of one split may take."""


@dataclass
class Survey:
    """What a sample of a spec's files has shown."""

    faults: list[Fault] = field(default_factory=list)
    warnings: list[Fault] = field(default_factory=list)
    table_rows: dict[str, int] = field(default_factory=dict)
    """The estimated number of rows in each table, if the training files could be read."""
    train_rows: int = 0
    """The estimated number of rows in those files."""


def expanded(
    sources: Sources, spec: JobSpec, splits: Collection[Split | SideFile] = SOURCE_FIELDS
) -> JobSpec:
    """Return the spec with each glob replaced by its files.

    A file that is added later then changes no running job.
    """

    def files(entry: str | Entry) -> list[str | Entry]:
        if isinstance(entry, str):
            return list(sources.expand(entry))
        return [entry.model_copy(update={"source": x}) for x in sources.expand(entry.source)]

    changes: dict[str, list[str | Entry]] = {}
    for split in splits:
        given = list(spec.data.entries(split).values())
        if (listed := [file for entry in given for file in files(entry)]) != given:
            changes[split] = listed
    return spec.model_copy(update={"data": spec.data.model_copy(update=changes)})


def survey_of(sources: Sources, spec: JobSpec, at_fault: Collection[Path]) -> Survey:
    """Sample the files of all splits, and check the spec against them.

    Args:
        sources: Finds the files that the spec names.
        spec: The spec, which may have faults.
        at_fault: The fields that could not be parsed, and hold placeholders.
    """
    surveyor = _Surveyor(sources, spec, at_fault)
    result = surveyor.result
    samples, share_seen = surveyor.visit("train")
    is_whole = not result.faults and bool(samples) and share_seen == 1
    if is_whole:
        result.faults += _training_faults(spec, samples, surveyor.columns.labels)
    for _, _, classes, path in surveyor.columns.labels:
        if classes:
            classes.is_closed = is_whole
            others = classes.seen - classes.positive - classes.negative
            if others and len(classes.seen - classes.positive) > 1:
                detail = (
                    f"{labels.listed(others)} will count as negative. List them in "
                    f"{classes.section}.negative_label to confirm it."
                )
                result.warnings.append(Fault((*path, "negative_label"), detail))
    surveyor.visit("validation")
    surveyor.visit("test")
    result.warnings += _idle_settings(spec)

    result.train_rows = sum(each.file_rows for each in samples)
    ids: dict[str, list[pa.Array]] = {}
    for column, name in spec.embedding.table_of.items():
        columns = (each.ids[column] for each in samples if column in each.ids)
        ids.setdefault(name, []).extend(chunk for chunks in columns for chunk in chunks.chunks)
    if not any(path[:2] in (("data", "items"), ("data", "users")) for path in at_fault):
        result.faults += side_faults(sources, spec, ids)
    for name, table in spec.embedding.all_tables.items():
        seen = pa.chunked_array(ids.get(name, []), pa.string())
        known = table.vocabulary_size or sample.estimate_ids(seen, share_seen, table.min_count)
        result.table_rows[name] = known + 1
    for name in spec.embedding.pretrained:
        table, path = spec.embedding.tables[name], ("embedding", "tables", name, "initial_vectors")
        try:
            vectors = VectorFile(sources, spec, name).check()
            if table.frozen and not table.vocabulary_size:
                result.table_rows[name] = vectors + 1
        except Refusal as error:
            result.faults.append(Fault(path, str(error)))
    return result


def survey_of_test(
    sources: Sources, spec: JobSpec, classes: Mapping[str, Collection[str]]
) -> Survey:
    """Survey `data.test` alone, for a model whose training rows had these text labels."""
    surveyor = _Surveyor(sources, spec, ())
    labels.close(surveyor.columns.labels, classes)
    surveyor.visit("test")
    return surveyor.result


class _Surveyor:
    """Samples one split after another, and collects the faults and warnings in `result`."""

    def __init__(self, sources: Sources, spec: JobSpec, at_fault: Collection[Path]) -> None:
        self.result, self.columns = Survey(), Columns.of(spec).without(spec.data.joined_columns)
        self._sources, self._spec, self._at_fault = sources, spec, at_fault
        self._notations, self._has_seen_all = Notations(spec.data.notations), True
        unclear = {path[:-1] for path in at_fault if path[-1:] == ("positive_label",)}
        clear = tuple(label for label in self.columns.labels if label.path not in unclear)
        self.columns = replace(self.columns, labels=clear)

    def visit(self, split: Split) -> tuple[list[sample.FileSample], float]:
        """Check a split, and return its samples with about which share of its rows they hold."""
        faults_before, notes = len(self.result.faults), list[Fault]()
        files = self._files(split)
        if not files or any(known[:2] == ("data", "format") for known in self._at_fault):
            return [], 0
        samples, sampled_bytes, other_bytes = self._sample(files, notes)
        share = sum(s.rows for s in samples) / max(1, sum(s.file_rows for s in samples))
        share *= sampled_bytes / max(1, sampled_bytes + other_bytes)
        is_valid = len(self.result.faults) == faults_before
        may_have_rows = other_bytes or any(s.rows or not self.columns.names for s in samples)
        if is_valid and not may_have_rows:
            detail = f"The {split} files have no rows. Name files that have some."
            self.result.faults.append(Fault(("data", split), detail))
        else:
            notes += self._conclude(split, samples, is_valid and share == 1)
        self.result.warnings += notes[:MOST_NOTES]
        return samples, share

    def _sample(
        self, files: list[tuple[Path, Source, Format]], notes: list[Fault]
    ) -> tuple[list[sample.FileSample], int, int]:
        """Sample the first few files and check the headers of the rest, adding to `notes`.

        Returns:
            The samples, the size of the files that they come from, and the size of the others.
        """
        samples: list[sample.FileSample] = []
        sampled_bytes = other_bytes = 0
        bytes_each = _SAMPLED_BYTES // min(len(files), _SAMPLED_FILES)
        failed: set[Path] = set()
        for path, source, form in files:
            if path in failed:  # One fault is enough for all the files of a glob.
                continue
            max_bytes = bytes_each if len(samples) < _SAMPLED_FILES else 0
            try:
                if sampled := self._read(path, source, form, max_bytes, notes):
                    samples.append(sampled)
                    sampled_bytes += source.size
                else:
                    other_bytes += source.size
            except Refusal as error:
                if isinstance(error, EmptyFile) and len(files) > 1:
                    notes.append(Fault(path, f"{source.name} has no rows, and is passed over."))
                else:
                    self.result.faults.append(Fault(path, str(error)))
                    failed.add(path)
        return samples, sampled_bytes, other_bytes

    def _files(self, split: Split) -> list[tuple[Path, Source, Format]]:
        """Return a split's files, and record a fault for each source that cannot be found."""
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
        self, path: Path, source: Source, form: Format, max_bytes: int, notes: list[Fault]
    ) -> sample.FileSample | None:
        """Check a file's header, and sample up to `max_bytes` of its rows unless that is 0."""
        uses, is_training = column_uses(self._spec), path[1] == "train"
        joined = Columns.of(self._spec).with_weights(self._spec.data.joined_columns)
        uses = {use: name for use, name in uses.items() if name not in joined}
        if not (has_times := is_training or self._spec.data.history):
            uses.pop(("data", "time_column"), None)
        size = sample.HEAD_BYTES if max_bytes else sample.HEADER_BYTES
        with opened(source, form, set(uses.values()), at_most=size) as head:
            if not is_training and self.columns.lacks_weights(head.positions):
                column = uses.pop(("data", "weight_column"))
                head.notes.append(f"{source.name} has no {column!r}, so each of its rows weighs 1.")
            if twice := sorted(filter(head.positions, joined)):
                head.notes.append(
                    f"{source.name} has {twice[0]!r} too, but the side file's is used."
                )
            lacking = {use: why for use, name in uses.items() if (why := head.fault(name))}
            self.result.faults += [Fault(use, why) for use, why in lacking.items()]
            present = {name for use, name in uses.items() if use not in lacking}
            columns, sampled = self.columns.among(present), None
            if not has_times:
                columns = replace(columns, time=None)
            if max_bytes and not any(
                head.is_too_large_to_sample(head.positions(x)[0]) for x in present
            ):
                sampled = sample.read(head, columns, self._notations.of_file(object()), max_bytes)
            notes += [Fault(path, note) for note in head.notes]
            return sampled

    def _conclude(
        self, split: Split, samples: list[sample.FileSample], is_whole: bool
    ) -> list[Fault]:
        """Check what shows only across all of a split's files, and return the warnings."""
        self._has_seen_all &= is_whole
        known = set(self._notations.notes)
        try:
            self._notations.settle(self._has_seen_all)
        except Undecided as error:
            self.result.faults.append(Fault(("data", split), str(error)))
            self._has_seen_all = False
        for label in self.columns.labels if split != "train" and is_whole else ():
            if label.is_binary and len(values := _values_of(label, samples)) == 1:
                detail = (
                    f"{label.column!r} is {'positive' if values.pop() else 'negative'} in all "
                    f"{sum(each.rows for each in samples):,} {split} rows, and a binary task needs "
                    "one of each class. Add rows of the other class."
                )
                self.result.faults.append(Fault(("data", split), detail))
        notes = self._notations.notes.items()
        return [Fault(("data", split), note) for key, note in notes if key not in known]


def _idle_settings(spec: JobSpec) -> Iterator[Fault]:
    """Yield a warning for each format setting that applies to no column."""
    data = spec.data
    has_dates = data.time_column or Columns.of(spec).calendar
    if not has_dates and any(x.format.date_order for x in data.inputs("train").values()):
        detail = (
            "date_order has no effect, as no column is read as dates. Set data.time_column, or "
            "remove date_order."
        )
        yield Fault(("data", "format", "date_order"), detail)
    # A warm start inherits all of its parent's notations, even those that it no longer needs.
    for column in () if spec.warm_start else data.notations or ():
        if column not in Columns.of(spec).names:
            yield Fault(
                ("data", "notations", column),
                f"The notation for {column!r} has no effect, as no such column is read. Remove it.",
            )


def _training_faults(
    spec: JobSpec, whole_files: list[sample.FileSample], all_labels: Collection[labels.Label]
) -> Iterator[Fault]:
    """Yield the faults that the trainer would fail on, given samples that hold every row."""
    rows, fraction = sum(s.rows for s in whole_files), spec.data.validation_fraction
    if fraction and round(rows * fraction) in (0, rows):
        detail = (
            f"A validation_fraction of {fraction} leaves one split with none of the {rows} rows. "
            "Change it, or add rows."
        )
        yield Fault(("data", "validation_fraction"), detail)
    for label in all_labels:
        if not label.is_binary or len(_values_of(label, whole_files)) != 1:
            continue
        detail = "All training rows are of one class, and a binary task needs both."
        if label.classes:
            labelled = (
                f"Their labels are {labels.listed(label.classes.seen)}. Correct "
                f"{label.section}.positive_label, or add rows of the other class."
            )
            yield Fault((*label.path, "positive_label"), f"{detail} {labelled}")
        else:
            path = label.path if label.may_be_blank else ("data", "label")
            yield Fault(path, f"{detail} Add rows of the other class.")


def _values_of(label: labels.Label, samples: list[sample.FileSample]) -> set[float]:
    return set().union(*(each.label_values.get(label.column, ()) for each in samples))
