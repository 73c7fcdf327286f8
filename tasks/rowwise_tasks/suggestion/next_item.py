"""Turns a suggested spec for retrieval into one that predicts each user's next item."""

import math
from typing import Any

import json_merge_patch
import numpy as np

from rowwise_tasks.spec.fields import Path

_TARGETS_A_STEP = 2000
_FEWEST_STEPS, _MOST_STEPS = 1500, 100_000
_EPOCHS, _EVALUATIONS = 40, 8


def adapted(spec: dict[str, Any], rows: int, users: int) -> tuple[dict[str, Any], dict[Path, str]]:
    """Return the spec with a history and a transformer, and comments on those choices."""
    per_user = rows / max(1, users)
    length = 16 if per_user < 20 else 50
    windows = users * math.ceil(per_user / length)
    wanted = min(_TARGETS_A_STEP / min(per_user, length), windows / 10)
    batch_size = int(np.clip(2 ** round(math.log2(max(1, wanted))), 16, 256))
    steps = round(
        np.clip(_EPOCHS * windows / batch_size, min(_FEWEST_STEPS, rows), _MOST_STEPS), -1
    )
    adam = {"learning_rate": 0.003, "schedule": {"type": "cosine"}}
    changes = {
        "data": {
            "validation_fraction": None,
            "leave_last_out": True,
            "history": {"length": length},
        },
        "model": {"type": "transformer", "embedding_l2": None, "layers": 1, "dropout": 0.4},
        "optimizer": {
            "tables": {"type": "sparse_adam", "initial_accumulator": None, **adam},
            "dense": {"type": "adam", **adam},
        },
        "training": {
            "epochs": None,
            "max_steps": max(10, int(steps)),
            "batch_size": batch_size,
            "eval_every_steps": max(1, int(steps) // _EVALUATIONS),
            "negatives": {"uniform": max(1024, 16 * batch_size)},
        },
    }
    comments: dict[Path, str] = {
        ("data", "leave_last_out"): "Each user's latest row is held out.",
        ("data", "history"): f"A user has about {per_user:,.0f} rows.",
        ("model",): "Attention over the user's latest items predicts the next one.",
    }
    return json_merge_patch.merge(spec, changes), comments
