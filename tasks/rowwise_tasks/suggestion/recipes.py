"""Chooses a suggested spec's model, transforms and training settings from the shape of its data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rowwise.families.tasks import Task
from rowwise_tasks.spec.defaults import suitable_accumulator
from rowwise_tasks.suggestion.profiles import Profile

_ROWS_TO_SPARE = 1_000_000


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


def recipe_for(task: Task, ids: list[int], numeric: int, rows: int) -> Recipe:
    """Choose a recipe from the task, the number of ids in each column and the number of rows."""

    def factorization(l2: float) -> dict[str, Any]:
        return {"type": "factorization", "embedding_l2": l2}

    if task.ranks_items:
        comment = "A dot product of the user's row and the item's."
        return Recipe(factorization(0.05), comment, 64, 15, examples=1)
    if 1 < len(ids) <= 4 and sorted(ids)[-2] >= 20 and numeric <= 1:
        comment = "Dot products of the ids' rows. The L2 keeps them from learning rows by heart."
        l2 = 0.03 if task.has_classes else 0.07
        return Recipe(factorization(l2), comment, 32, 12, examples=15)
    if len(ids) > 1 and sum(ids) > rows / 4:
        comment = "Most ids are rare, so a simple model with small steps does best."
        return Recipe(factorization(0.04), comment, 16, 8, 0.3, examples=3000, min_count=2)
    model = {"type": "dcn", "rank": 16, "embedding_l2": 0.01}
    comment = "A deep and cross network, as the rows far outnumber the ids."
    return Recipe(model, comment, 8 if max(ids) < 1000 else 16, 10, min_count=1 + (max(ids) > 1000))


def transforms_for(numeric: Sequence[Profile], times: Sequence[str], rows: int) -> dict[str, Any]:
    """Choose each numeric column's transform. Those named in `times` hold times."""
    chosen = {"*": {"type": "piecewise_linear", "buckets": 16}} if len(numeric) > len(times) else {}
    return chosen | {name: {"type": "calendar"} for name in times}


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
    dense = {"type": "yogi", "learning_rate": recipe.dense_rate, "schedule": {"type": "cosine"}}
    training: dict[str, Any] = {"epochs": epochs, "batch_size": batch_size}
    return {
        "optimizer": {
            "tables": {"variables": ["tables/*"], **tables},
            "dense": {"variables": ["dense/*"], **dense},
        },
        "training": training | ({"monitor": "log_loss"} if task.has_classes else {}),
    }
