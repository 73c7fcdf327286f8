"""Chooses a suggested spec's model, transforms and training settings from the shape of its data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rowwise.families.tasks import Task
from rowwise_tasks.spec.defaults import suitable_accumulator
from rowwise_tasks.suggestion.profiles import Profile

_FEW_ROWS, _ROWS_TO_SPARE = 10_000, 1_000_000
_ROWS_TO_CALIBRATE = 2000
_DECAYED_STEPS = 2000
"""Weight decay is 1 for a job of this many steps, and weaker in proportion for a longer one."""


class Recipe(NamedTuple):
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
    is_deep: bool = False
    """Whether the dense variables get weight decay, and the tables' learning rate decays too."""
    has_trees: bool = False


def recipe_for(task: Task, ids: list[int], numeric: int, rows: int, recommends: bool) -> Recipe:
    """Choose a recipe from the task, the number of ids in each column and the number of rows.

    Trees would keep a factorization from ranking items by a dot product. So it gets none if the
    user `recommends` with it, or if the data is just two id columns and at most one number.
    """

    def factorization(l2: float) -> dict[str, Any]:
        return {"type": "factorization", "embedding_l2": l2}

    if task.ranks_items:
        comment = "A dot product of the user's row and the item's."
        return Recipe(factorization(0.05), comment, 64, 15, examples=1)
    second = [0, *sorted(ids)][-2]
    has_trees = not recommends and (len(ids) > 2 or numeric > 1)
    if len(ids) <= 4 and second >= 100 and numeric <= 1:
        comment = "Dot products of the ids' rows. The L2 keeps them from learning rows by heart."
        l2 = 0.03 if task.has_classes else 0.07
        return Recipe(factorization(l2), comment, 32, 12, examples=15, has_trees=has_trees)
    if sum(ids) > rows / 4 and second > max(100, rows / 20):
        comment = "Most ids are rare, so a simple model with small steps does best."
        return Recipe(
            factorization(0.04),
            comment,
            16,
            8,
            0.3,
            examples=3000,
            min_count=2,
            has_trees=has_trees,
        )
    model = {"type": "dcn", "structure": "stacked", "rank": 32, "dropout": 0.1, "table_scale": 0.1}
    return Recipe(
        model | {"embedding_l2": 0.05 if rows < _FEW_ROWS else 0.01},
        "A deep and cross network, as the rows far outnumber the ids.",
        width=8 if rows < _FEW_ROWS else 16,
        epochs=10,
        table_rate=0.3,
        dense_rate=0.005,
        examples=100,
        min_count=2 if max(ids) > min(1000, rows / 20) else 1,
        is_deep=True,
        has_trees=True,
    )


def transforms_for(numeric: Sequence[Profile], times: Sequence[str], rows: int) -> dict[str, Any]:
    """Choose each numeric column's transform. Those named in `times` hold times."""
    pieces = {"type": "piecewise_linear", "buckets": 32 if rows >= 2000 else 8}
    few_values = {
        x.name: {"type": "standardize", "missing_indicator": True}
        for x in numeric
        if x.distinct <= 2
    }
    chosen: dict[str, Any] = few_values | {x: {"type": "calendar", "trend": True} for x in times}
    return {"*": pieces} | chosen if len(chosen) < len(numeric) else chosen


def validation_fraction(rows: int) -> float:
    """Return the share of a file's rows to hold out."""
    return 0.1 if rows < _ROWS_TO_SPARE else 0.02


def training_for(task: Task, recipe: Recipe, rows: int) -> dict[str, Any]:
    """Return the `optimizer` and `training` sections.

    The batch size aims at about 150 steps an epoch, so that a small file gets enough steps.
    """
    largest = 512 if rows < _ROWS_TO_SPARE else 2048
    batch_size = int(np.clip(2 ** round(np.log2(max(1, rows / 150))), 32, largest))
    epochs = recipe.epochs * 3 if rows < 3000 else max(2, min(recipe.epochs, 30_000_000 // rows))
    tables = {
        "type": "sparse_adagrad",
        "learning_rate": recipe.table_rate,
        "initial_accumulator": suitable_accumulator(batch_size, recipe.examples),
    }
    cosine = {"schedule": {"type": "cosine"}}
    dense: dict[str, Any] = {"type": "yogi", "learning_rate": recipe.dense_rate}
    training: dict[str, Any] = {"epochs": epochs, "batch_size": batch_size}
    if recipe.is_deep:
        decay = min(2.0, _DECAYED_STEPS * batch_size / (epochs * rows))
        dense |= {"type": "adamw", "weight_decay": float(f"{decay:.1g}")}
    if task.ranks_items:
        training["negatives"] = {"mask_repeats": True}
    if task.has_classes:
        training["monitor"] = "log_loss"
        if validation_fraction(rows) * rows >= _ROWS_TO_CALIBRATE:
            training["calibration"] = "platt"
    return {
        "optimizer": {
            "tables": {"variables": ["tables/*"], **tables, **(cosine if recipe.is_deep else {})},
            "dense": {"variables": ["dense/*"], **dense, **cosine},
        },
        "training": training,
    }
