"""Assembles a suggested spec from the columns' profiles, with a comment on each choice."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import pyarrow as pa

from rowwise.families.tasks import TASKS
from rowwise.settings.faults import Fault
from rowwise_tasks.data.data_file import warning_on_ids
from rowwise_tasks.data.sample import estimate_ids
from rowwise_tasks.data.sources import Source
from rowwise_tasks.data.times import is_date
from rowwise_tasks.errors import Invalid
from rowwise_tasks.spec.data import Format
from rowwise_tasks.spec.fields import Name, Path, Section
from rowwise_tasks.spec.job import BoostedTrees
from rowwise_tasks.suggestion import next_item
from rowwise_tasks.suggestion.profiles import Profile, evenly
from rowwise_tasks.suggestion.recipes import (
    Recipe,
    recipe_for,
    training_for,
    transforms_for,
    validation_fraction,
)
from rowwise_tasks.suggestion.sampling import ProfiledSample, sample_of
from rowwise_tasks.suggestion.target import target_of
from rowwise_tasks.suggestion.uses import Use, use_of

_HASHED_FROM = 5_000_000


class Goal(Section):
    """What a suggested spec should predict, and how to read its file."""

    label: Name | None = None
    """The column to predict. For retrieval, give `user` and `item` instead."""
    positive_label: list[Name] | None = None
    """The values of the label that count as positive. By default the task and the positive class
    are chosen from the label's values."""
    user: Name | None = None
    """The column of user ids. Give it together with `item`."""
    item: Name | None = None
    """The column of item ids. Give it together with `user`."""
    time: Name | None = None
    """The column of times. If it is given, the latest rows are held out, and not random ones. With
    `user` and `item` and no label, the model predicts each user's next item."""
    format: Format = Format()
    """How to read the file."""


class Suggestion(NamedTuple):
    """A suggested spec, and the explanations that go with it."""

    spec: dict[str, Any]
    comments: dict[Path, str]
    """The reasons for some fields' values, by their path in the spec."""
    left_out: dict[str, str]
    """Why each column that the spec does not use was left out."""
    warnings: list[str]
    """What the reader skipped or guessed."""


def suggest(sources: Sequence[Source], name: str, location: str, goal: Goal) -> Suggestion:
    """Suggest a spec for a file, or for the files of a folder.

    Args:
        sources: The files.
        name: The name of the file or folder, from which the job gets its own.
        location: The source to write as `data.train`.
        goal: What to predict.

    Raises:
        Invalid: If the goal is incomplete, or the columns do not suit it.
        BadFile: If the files cannot be read.
    """
    _check(goal)
    title = PurePath(name).name.partition(".")[0][:200] or "job"
    named = [*filter(None, (goal.label, goal.user, goal.item, goal.time))]
    sample = sample_of(sources, goal.format, named, goal.label)
    columns = {profile.name: profile for profile in sample.profiles}
    if goal.time:
        _check_time(columns[goal.time])
    data: dict[str, Any] = {"train": location}
    about = "" if sample.rows == sample.file_rows else "About "
    comments: dict[Path, str] = {("data", "train"): f"{about}{sample.file_rows:,} rows."}
    if form := goal.format.model_dump(exclude_defaults=True):
        data["format"] = form
    if goal.label:
        target = target_of(columns.pop(goal.label), goal.positive_label, not about)
        data, comments["data", "task"] = data | target.fields, target.comment
        uses = {name: use_of(column, target.values) for name, column in columns.items()}
    else:
        data["task"], comments["data", "task"] = "retrieval", "Each row is a positive."
        uses = {name: _unused(use_of(column, None)) for name, column in columns.items()}
    if goal.user and goal.item:
        data |= {"user": goal.user, "item": goal.item}
        uses |= dict.fromkeys((goal.user, goal.item), Use("id"))
    if is_next_item := bool(goal.time and not goal.label):
        del uses[goal.user or ""]  # A user is known by their history, and needs no table.
    _require_an_id(uses, columns)
    ids = {n: _count_ids(columns[n], use, sample) for n, use in uses.items() if use.has_table}
    task, rows = TASKS[data["task"]], sample.file_rows
    quantities = sum(use.is_numeric for use in uses.values())
    recipe = recipe_for(task, list(ids.values()), quantities, rows, bool(goal.user))
    if recipe.has_trees:  # A guessed id may be a quantity, which trees can use.
        uses = {name: Use("both") if use.is_guess else use for name, use in uses.items()}
    numeric = {name: use for name, use in uses.items() if use.is_numeric}
    times = [name for name, use in numeric.items() if use.kind == "time"]
    if numeric:
        data["numeric"] = list(numeric)
        if transforms := transforms_for([columns[name] for name in numeric], times, rows):
            data["transforms"] = transforms
    data["validation_fraction"] = validation_fraction(rows)
    data |= {"time_column": goal.time} if goal.time else {}
    comments["data", "validation_fraction"] = _on_the_split(goal.time, times)
    comments["model",] = recipe.comment
    if recipe.has_trees:
        comments["trees",] = "Predictions blend the model's score with that of boosted trees."
        comments["trees", "all_rows"] = "The final trees also learn from the held-out rows."
    for name, count in ids.items():
        comments["embedding", "tables", name] = f"{about}{count:,} ids."
    spec = {
        "name": title,
        "data": data,
        "embedding": _embedding(ids, uses, recipe, goal),
        "model": recipe.model,
        **(
            {"trees": {"max_trees": BoostedTrees().max_trees, "all_rows": True}}
            if recipe.has_trees
            else {}
        ),
        **training_for(task, recipe, rows),
    }
    if is_next_item:
        users = _count_ids(columns[goal.user or ""], Use("id"), sample)
        spec, more = next_item.adapted(spec, rows, users)
        comments |= more
    comments["optimizer", "tables"] = "It changes only the rows that a batch looks up."
    comments["training",] = "The checkpoint with the best validation score is the model."
    left_out = {
        name: use.reason for name, use in uses.items() if use.kind == "none" and name != goal.time
    }
    unusable: dict[str, str] = {}
    for _, column, reason, examples in sample.unusable:
        if column or examples:  # A delimiter at the end of each line makes a column of nothing.
            is_further = not column and column in unusable
            unusable[column] = f"{unusable[column]}; {reason}" if is_further else reason
    warnings = [*sample.notes, *_doubts(sample, uses, goal.label, sources[0].name)]
    return Suggestion(spec, comments, unusable | left_out, warnings)


def _on_the_split(chosen: str | None, times: list[str]) -> str:
    """Return the comment on the validation rows, which offers a split by time if there is one."""
    if chosen:
        return "The latest rows are held out, to choose the best checkpoint."
    offer = f" To hold out the latest rows, add time_column: {times[0]!r}." if times else ""
    return f"Held out at random, to choose the best checkpoint.{offer}"


def _doubts(
    sample: ProfiledSample, uses: dict[str, Use], label: str | None, file: str
) -> Iterator[str]:
    """Yield the warnings that a job on this spec would give about its columns."""
    for column in sample.profiles:
        is_number = column.name == label or uses.get(column.name, Use("id")).is_numeric
        if is_number and column.name in sample.doubts:
            yield sample.doubts[column.name]
        if not is_number and (warning := warning_on_ids(file, column.name, column.texts)):
            yield warning


def _check(goal: Goal) -> None:
    named = [name.strip().casefold() for name in (goal.label, goal.user, goal.item) if name]
    if goal.time and goal.time.strip().casefold() in named:
        raise Invalid(
            [Fault(("time",), "The time must be another column than the label and the ids.")]
        )
    if not named or bool(goal.user) != bool(goal.item):
        detail = "Name the label to predict or, to recommend from positives, the user and the item."
        raise Invalid([Fault(("user" if goal.item else "item" if goal.user else "label",), detail)])
    if len(set(named)) < len(named):
        raise Invalid(
            [Fault(("item",), "The label, the user and the item must be different columns.")]
        )
    if goal.positive_label and not goal.label:
        raise Invalid(
            [
                Fault(
                    ("positive_label",),
                    "positive_label needs a label. Name the label's column too.",
                )
            ]
        )


def _check_time(column: Profile) -> None:
    if blanks := len(column.texts) - len(column.filled):
        detail = (
            f"{column.name!r} is blank in {blanks:,} rows, and each row needs a time. Fill those "
            f"in or remove them."
        )
        raise Invalid([Fault(("time",), detail)])
    if column.numbers is None and not all(map(is_date, evenly(column.texts, 200))):
        detail = f"{column.name!r} must have a number or a date in every row. Name another column."
        raise Invalid([Fault(("time",), detail)])


def _unused(use: Use) -> Use:
    """Leave out a column that retrieval could use, but that a first spec does without."""
    reason = "retrieval starts from the pairs alone; a two_tower model could use it"
    return use if use.kind == "none" else Use("none", reason)


def _require_an_id(uses: dict[str, Use], columns: dict[str, Profile]) -> None:
    """Make sure that some column is an id, since every model needs a table.

    If none is, the numeric column with the fewest distinct values serves as one too.
    """
    if any(use.has_table for use in uses.values()):
        return
    numbers = [name for name, use in uses.items() if use.kind == "number"]
    if not numbers:
        detail = "No other column has numbers, or ids that repeat, and a model needs one."
        raise Invalid([Fault(("label",), detail)])
    uses[min(numbers, key=lambda name: columns[name].distinct)] = Use("both")


def _count_ids(column: Profile, use: Use, sample: ProfiledSample) -> int:
    if use.separator:
        return column.pieces(use.separator)
    return estimate_ids(pa.chunked_array([column.texts]), sample.rows / sample.file_rows, 1)


def _embedding(
    ids: dict[str, int], uses: dict[str, Use], recipe: Recipe, goal: Goal
) -> dict[str, Any]:
    tables: dict[str, dict[str, Any]] = {}
    for name, count in ids.items():
        tables[name] = {"embedding_dim": recipe.width}
        if recipe.min_count > 1:
            tables[name]["min_count"] = recipe.min_count
        if count > _HASHED_FROM and name != goal.item:
            tables[name] |= {"ids": "hash", "vocabulary_size": _HASHED_FROM}
    features = {
        name: {"table": name} | ({"separator": x} if (x := uses[name].separator) else {})
        for name in ids
    }
    return {"tables": tables, "features": features}
