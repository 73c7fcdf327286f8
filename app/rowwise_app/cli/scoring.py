"""Sends a local file's rows to a model in batches, and writes them out with its answers."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from rowwise.encoding.bags import MultiValued
from rowwise.encoding.roles import column_to_recommend, why_not_recommendable
from rowwise.families.signature import HISTORY
from rowwise_app.cli.csv_output import Sheet
from rowwise_app.cli.local_files import format_for, sources_of, with_flags
from rowwise_app.client import Client, Json
from rowwise_app.client.answers import Job
from rowwise_app.client.progress import say
from rowwise_tasks.data import cells
from rowwise_tasks.data.columns import Columns
from rowwise_tasks.data.data_file import DataFile, skip_if_empty
from rowwise_tasks.data.notations import Notations
from rowwise_tasks.data.opening import opened
from rowwise_tasks.errors import Refusal
from rowwise_tasks.spec.data import Format, NotationSpec
from rowwise_tasks.spec.job import JobSpec

_ROWS_PER_REQUEST, _ROWS_WITH_CANDIDATES = 20_000, 100

Records = Iterator[tuple[Json, tuple[Any, ...]]]
"""For each row, its values as a request takes them, and its cells as the file has them."""


class RecommendOptions(NamedTuple):
    """The options of `Client.recommend`, with lists of ids in files."""

    k: int = 10
    column: str | None = None
    exclude_seen: bool = True
    candidates: Path | None = None
    rank_by: dict[str, float] | None = None
    exclude: Path | None = None
    approximate: bool = False
    candidates_column: str | None = None
    """The column that has each row's own candidates."""
    reranker: Job | None = None
    rerank_top: int = 200


def score(client: Client, job: Job, path: Path, flags: Json, sheet: Sheet) -> None:
    """Write each row of a file or folder with its prediction. `flags` give the file's format."""
    spec, unknown, count = JobSpec.model_validate(job["spec"]), Counter[str](), 0
    columns, labels = _inputs(spec), sorted(spec.data.labels or ())
    added = [f"prediction/{label}" for label in labels] or ["prediction"]
    for file, records in _reading(client, job["id"], spec, path, flags, columns):
        headings, rows = _headings(file, *added), records(_given(file, spec, columns))
        while batch := list(islice(rows, _ROWS_PER_REQUEST)):
            answer = client.predict(job["id"], [row for row, _ in batch])
            predicted = ([x[label] for label in labels] or [x] for x in answer["predictions"])
            pairs = zip(batch, predicted, strict=True)
            sheet.write(headings, ((*given, *own) for (_, given), own in pairs))
            unknown.update(answer["unknown_ids"])
            count += len(batch)
    say(f"Scored {count:,} rows.{_unknown_ids_note(unknown)}")


def recommend(
    client: Client, job: Job, path: Path, flags: Json, options: RecommendOptions, sheet: Sheet
) -> None:
    """Write the best items for each row of a file or folder, one item a line.

    The first request has one row, since its answer says how many a request may have.
    """
    unknown, count, size, lacking, recall = Counter[str](), 0, 1, 0, None
    second, column, empty = options.reranker, options.column, 0
    rerank = second and {"model": second["id"], "top": options.rerank_top}
    for file, column, users in users_in(client, job, path, flags, options.column, second):
        headings, own = (
            _headings(file, "rank", column, "score"),
            _position(file, options.candidates_column),
        )
        shared, exclude = (
            _ids_in(x, column) if x else None for x in (options.candidates, options.exclude)
        )
        while batch := list(islice(users, size)):
            answer = client.recommend(
                job["id"],
                [row for row, _ in batch],
                options.k,
                column,
                options.exclude_seen,
                shared if own is None else [_split(given[own]) for _, given in batch],
                options.rank_by,
                exclude,
                options.approximate,
                rerank,
            )
            lines = (
                (*given, rank, each["id"], each["score"])
                for (_, given), items in zip(batch, answer["recommendations"], strict=True)
                for rank, each in enumerate(items, 1)
            )
            sheet.write(headings, lines)
            empty += sum(not items for items in answer["recommendations"])
            lacking = answer["unknown_candidates"] + (0 if shared else lacking)
            unknown.update(answer["unknown_ids"])
            most = _ROWS_PER_REQUEST if own is None else _ROWS_WITH_CANDIDATES
            count, size = count + len(batch), min(most, answer["max_rows"])
            recall = answer.get("index_recall")
    if empty:
        say(f"Warning: {empty:,} rows have no item to list, and so no line in the output.")
    if lacking:
        say(f"Warning: the model lacks {lacking:,} of the candidates.")
    if recall is not None:
        say(f"The index finds {recall:.1%} of the exact top ten.")
    say(f"Listed {column!r} for {count:,} rows.{_unknown_ids_note(unknown)}")


def users_in(
    client: Client, job: Job, path: Path, flags: Json, column: str | None, second: Job | None = None
) -> Iterator[tuple[DataFile, str, Records]]:
    """Yield each file of users, the column to recommend, and what the jobs read of its records."""
    spec, *others = (JobSpec.model_validate(each["spec"]) for each in filter(None, (job, second)))
    inputs = _inputs(spec)
    # A file of users lacks some of the training files' columns, so their names do not fit it.
    for file, records in _reading(client, job["id"], spec, path, {"columns": None} | flags, inputs):
        column = _column(file, inputs, column, spec.data.item)
        yield (
            file,
            column,
            records(reduce(_union, (_of_users(file, x, column) for x in (spec, *others)))),
        )


def _of_users(file: DataFile, spec: JobSpec, column: str) -> Columns:
    """Return the columns to read from a file of users, for recommending `column`."""
    inputs, of_item = (
        _inputs(spec),
        (spec.data.item_features or ()) if column == spec.data.item else (),
    )
    return _given(file, spec, inputs.among(inputs.names - {column, *of_item}))


def _union(one: Columns, other: Columns) -> Columns:
    return replace(
        one,
        ids=tuple(dict.fromkeys(one.ids + other.ids)),
        numeric=tuple(dict.fromkeys(one.numeric + other.numeric)),
        multi={**other.multi, **one.multi},
        calendar=one.calendar + other.calendar,
        user=one.user or other.user,
    )


def _position(file: DataFile, column: str | None) -> int | None:
    if column is not None and not file.positions(column):
        raise Refusal(f"{file.name} has no column {column!r} to take the candidates from.")
    return None if column is None else file.positions(column)[0]


def _split(cell: str | None) -> list[str]:
    return [id_ for id_ in (cell or "").split("|") if id_.strip()]


def _inputs(spec: JobSpec) -> Columns:
    """Return the columns that the model reads to make a prediction."""
    return replace(Columns.of(spec), labels=(), groups=(), weight=None, time=None)


def _given(file: DataFile, spec: JobSpec, columns: Columns) -> Columns:
    """Return the columns to read from a file, which may lack whatever the model has stored."""
    data = spec.data
    optional = {*(data.item_features or ()), *(data.user_features or ())}
    if spec.history and file.positions(HISTORY):
        optional.add(data.user or "")
        multi = {**columns.multi, HISTORY: MultiValued(separator="|")}
        columns = replace(columns, ids=(*columns.ids, HISTORY), multi=multi)
    return columns.without([name for name in optional if not file.positions(name)])


def _reading(
    client: Client, job_id: str, spec: JobSpec, path: Path, flags: Json, columns: Columns
) -> Iterator[tuple[DataFile, Callable[[Columns], Records]]]:
    """Yield the file, or each file of a folder, with a function that reads its records."""
    sources, names = sources_of(path), None
    known = {
        x: NotationSpec(**how) for x, how in client.layout(job_id).get("notations", {}).items()
    }
    for source in sources:
        form = format_for(spec, Path(source.name).name, flags)
        with (
            skip_if_empty(len(sources)),
            opened(source, form, columns.names | ({HISTORY} if spec.history else set())) as file,
        ):
            next(file.raw([0]), None)  # An empty part shows here, and not in our caller.
            if file.names != (names := names or file.names):
                raise Refusal(f"{source.name} has other columns than the files before it.")
            yield file, partial(_records, file, Notations(known))


def _headings(file: DataFile, *added: str) -> list[str]:
    """Return the file's column names plus `added`, with underscores to keep them distinct."""
    headings = list(file.names)
    for heading in added:
        while heading.casefold() in (each.strip().casefold() for each in headings):
            heading += "_"
        headings.append(heading)
    return headings


def _column(file: DataFile, inputs: Columns, wanted: str | None, item: str | None) -> str:
    """Return the column to recommend: the one asked for, or else the one that the file lacks."""
    choices = [name for name in inputs.ids if name not in inputs.multi]
    if wanted and (detail := why_not_recommendable(wanted, choices)):
        raise Refusal(f"--column: {detail}")
    lacking = [name for name in choices if not file.positions(name)]
    if column := wanted or column_to_recommend(lacking, item):
        return column
    if not lacking:
        raise Refusal(
            f"{file.name} has all of {', '.join(choices)}. Name the one to list with --column."
        )
    raise Refusal(
        f"{file.name} lacks {' and '.join(lacking)}, and needs all but the one to list. If it has "
        "no header, name its columns with --columns."
    )


def _ids_in(path: Path, column: str) -> list[str]:
    ids = Columns((column,), ())
    with opened(sources_of(path)[0], Format(), ids.names) as file:
        if not file.positions(column):
            raise Refusal(f"{path} needs a header line that names the column {column!r}.")
        listed = (id_ for _, batch in file.read(ids, {}) for id_ in batch["id_0"].to_pylist())
        return list(dict.fromkeys(filter(None, listed)))


def _records(file: DataFile, notations: Notations, columns: Columns) -> Records:
    """Yield a file's records, after a first pass that checks all of it.

    A late row can settle the decimal mark or the order of dates, and no row may be scored under a
    wrong reading.
    """
    evidence = notations.of_file(file.name)
    deque(file.read(columns, evidence), maxlen=0)
    notations.settle()
    for note in (*file.notes, *notations.notes.values()):
        say(f"Warning: {with_flags(note)}")
    if file.blank_rows:
        say(f"Warning: {file.blank_rows:,} rows with only blank cells are left out.")
    for raw, typed in file.read(columns, evidence, whole=True):
        given = zip(*(cells.shown(raw.columns[x]) for x in range(len(file.names))), strict=True)
        yield from zip(
            _rows(columns, typed) if columns.names else [{}] * raw.rows, given, strict=True
        )


def _unknown_ids_note(counts: Counter[str]) -> str:
    lacking = ", ".join(f"{column} {number:,}" for column, number in sorted(counts.items()))
    return f" Blank or unknown ids: {lacking}." * bool(lacking)


def _rows(columns: Columns, typed: pa.RecordBatch) -> Iterator[Json]:
    """Convert a batch of parsed columns to the rows of a request."""
    values = {name: typed[f"numeric_{i}"].to_pylist() for i, name in enumerate(columns.numeric)}
    values |= {columns.user: typed["user"].to_pylist()} if columns.user else {}
    for index, name in enumerate(columns.ids):
        ids = values[name] = typed[f"id_{index}"].to_pylist()
        if how := columns.multi.get(name):
            values[name] = [[pair["id"] for pair in bag] or None for bag in ids]
            if how.weight_column:
                weights = [[pair["weight"] for pair in bag] for bag in ids]
                values[how.weight_column] = [[x if x == x else 1 for x in bag] for bag in weights]
    return (dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True))
