"""Assembles a suggested spec from the columns' profiles, with a comment on each choice."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rowwise.families.tasks import TASKS, Task
from rowwise.settings.faults import Fault
from rowwise_tasks.data.data_file import warning_on_ids
from rowwise_tasks.data.sample import estimate_ids
from rowwise_tasks.data.sources import Source
from rowwise_tasks.errors import Invalid
from rowwise_tasks.spec.data import Format
from rowwise_tasks.spec.defaults import suitable_accumulator
from rowwise_tasks.spec.fields import Name, Path, Section
from rowwise_tasks.suggestion.profiles import Profile
from rowwise_tasks.suggestion.sampling import ProfiledSample, sample_of
from rowwise_tasks.suggestion.target import target_of
from rowwise_tasks.suggestion.uses import Use, use_of

_HASHED_FROM = 5_000_000
_MANY_ROWS = 20_000
_ROWS_TO_SPARE = 1_000_000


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


class _Recipe(NamedTuple):
    """A model and its training settings, which suit one kind of data."""

    model: dict[str, Any]
    comment: str
    width: int
    epochs: int
    table_rate: float = 0.1
    dense_rate: float = 0.01
    examples: float = 10
    """How many examples the initial accumulator stands for. More makes an id's first steps
    smaller."""
    min_count: int = 1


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
    named = [*filter(None, (goal.label, goal.user, goal.item))]
    sample = sample_of(sources, goal.format, named, goal.label)
    columns = {profile.name: profile for profile in sample.profiles}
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
    _require_an_id(uses, columns)
    ids = {
        n: _count_ids(columns[n], use, sample)
        for n, use in uses.items()
        if use.kind in ("id", "ids")
    }
    if numeric := [columns[name] for name, use in uses.items() if use.kind == "number"]:
        data["numeric"] = [column.name for column in numeric]
        if transforms := _transforms(numeric, sample.file_rows):
            data["transforms"] = transforms
    data["validation_fraction"] = 0.1 if sample.file_rows < _ROWS_TO_SPARE else 0.02
    comments["data", "validation_fraction"] = "Held out at random, to choose the best checkpoint."

    recipe = _recipe(TASKS[data["task"]], list(ids.values()), len(numeric), sample.file_rows)
    comments["model",] = recipe.comment
    for name, count in ids.items():
        comments["embedding", "tables", name] = f"{about}{count:,} ids."
    spec = {
        "name": title,
        "data": data,
        "embedding": _embedding(ids, uses, recipe, goal),
        "model": recipe.model,
        **_training(recipe, sample.file_rows),
    }
    comments["optimizer", "tables"] = "It changes only the rows that a batch looks up."
    comments["training",] = "The checkpoint with the best validation score is the model."
    left_out = {name: use.reason for name, use in uses.items() if use.kind == "none"}
    unusable: dict[str, str] = {}
    for _, column, reason, examples in sample.unusable:
        if column or examples:  # A delimiter at the end of each line makes a column of nothing.
            is_further = not column and column in unusable
            unusable[column] = f"{unusable[column]}; {reason}" if is_further else reason
    warnings = [*sample.notes, *_doubts(sample, uses, goal.label, sources[0].name)]
    return Suggestion(spec, comments, unusable | left_out, warnings)


def _doubts(
    sample: ProfiledSample, uses: dict[str, Use], label: str | None, file: str
) -> Iterator[str]:
    """Yield the warnings that a job on this spec would give about its columns."""
    for column in sample.profiles:
        is_number = column.name == label or uses[column.name].kind == "number"
        if is_number and column.name in sample.doubts:
            yield sample.doubts[column.name]
        if not is_number and (warning := warning_on_ids(file, column.name, column.texts)):
            yield warning


def _check(goal: Goal) -> None:
    named = [name.strip().casefold() for name in (goal.label, goal.user, goal.item) if name]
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


def _unused(use: Use) -> Use:
    """Leave out a column that retrieval could use, but that a first spec does without."""
    reason = "retrieval starts from the pairs alone; a two_tower model could use it"
    return use if use.kind == "none" else Use("none", reason)


def _require_an_id(uses: dict[str, Use], columns: dict[str, Profile]) -> None:
    """Make sure that some column is an id, since every model needs a table.

    If none is, the column of whole numbers with the fewest distinct values becomes one.
    """
    if any(use.kind in ("id", "ids") for use in uses.values()):
        return
    whole = [name for name, use in uses.items() if use.kind == "number" and columns[name].is_whole]
    if not whole:
        detail = "No other column has ids or categories that repeat, and a model needs one."
        raise Invalid([Fault(("label",), detail)])
    uses[min(whole, key=lambda name: columns[name].distinct)] = Use("id")


def _count_ids(column: Profile, use: Use, sample: ProfiledSample) -> int:
    if use.separator:
        return column.pieces(use.separator)
    return estimate_ids(pa.chunked_array([column.texts]), sample.rows / sample.file_rows, 1)


def _transforms(numeric: list[Profile], rows: int) -> dict[str, Any]:
    """Choose buckets for whole numbers if there are many rows, and a log for skewed ones."""

    def transform(column: Profile) -> str | None:
        if rows >= _MANY_ROWS and column.is_whole:
            return "quantile_buckets"
        with np.errstate(all="ignore"):
            skew = (
                np.mean((column.present - column.present.mean()) ** 3) / column.present.std() ** 3
            )
        return "signed_log" if abs(skew) > 2 else None

    chosen = {column.name: kind for column in numeric if (kind := transform(column))}
    if len(chosen) == len(numeric) > 1 and len(set(chosen.values())) == 1:
        chosen = {"*": chosen[numeric[0].name]}
    return {name: {"type": kind} for name, kind in chosen.items()}


def _recipe(task: Task, ids: list[int], numeric: int, rows: int) -> _Recipe:
    """Choose a recipe from the task, the number of ids in each column and the number of rows."""

    def factorization(l2: float) -> dict[str, Any]:
        return {"type": "factorization", "embedding_l2": l2}

    if task.ranks_items:
        return _Recipe(
            factorization(0.05),
            "A dot product of the user's row and the item's.",
            64,
            15,
            examples=1,
        )
    if 1 < len(ids) <= 4 and sorted(ids)[-2] >= 20:
        comment = "Dot products of the ids' rows. The L2 keeps them from learning rows by heart."
        return _Recipe(
            factorization(0.03 if task.has_classes else 0.07), comment, 32, 12, examples=15
        )
    if len(ids) > 1 and sum(ids) > rows / 4:
        comment = "Most ids are rare, so a simple model with small steps does best."
        return _Recipe(factorization(0.04), comment, 16, 8, 0.3, examples=3000, min_count=2)
    model = {"type": "dcn", "rank": 16, "embedding_l2": 0.01}
    width = 8 if max(ids) < 1000 else 16
    comment = "A deep and cross network, as the rows far outnumber the ids."
    return _Recipe(
        model, comment, width, 10, dense_rate=0.01, min_count=2 if max(ids) > 1000 else 1
    )


def _embedding(
    ids: dict[str, int], uses: dict[str, Use], recipe: _Recipe, goal: Goal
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


def _training(recipe: _Recipe, rows: int) -> dict[str, Any]:
    """Return the `optimizer` and `training` sections.

    The batch size aims at about 150 steps an epoch, so that a small file gets enough steps.
    """
    batch_size = int(
        np.clip(2 ** round(np.log2(max(1, rows / 150))), 32, 512 if rows < _ROWS_TO_SPARE else 2048)
    )
    epochs = recipe.epochs * 3 if rows < 3000 else max(2, min(recipe.epochs, 30_000_000 // rows))
    accumulator = suitable_accumulator(batch_size, recipe.examples)
    tables = {
        "type": "sparse_adagrad",
        "learning_rate": recipe.table_rate,
        "initial_accumulator": accumulator,
    }
    dense = {"type": "yogi", "learning_rate": recipe.dense_rate, "schedule": {"type": "cosine"}}
    return {
        "optimizer": {
            "tables": {"variables": ["tables/*"], **tables},
            "dense": {"variables": ["dense/*"], **dense},
        },
        "training": {"epochs": epochs, "batch_size": batch_size},
    }
