"""A seeded log in which order matters: each user walks round a ring of items."""

import copy

import json_merge_patch
import numpy as np

from tests.clicks import as_csv

ITEMS = 40


def walks(users=120, steps=7):
    """The rows are shuffled."""
    rng = np.random.default_rng(0)
    rows = [
        {"user": f"u{user}", "item": f"i{(7 * user + step) % ITEMS}", "at": step}
        for user in range(users)
        for step in range(steps)
    ]
    return [rows[index] for index in rng.permutation(len(rows))]


def walk_spec(api, *patches):
    data = {
        "train": api.upload(as_csv(walks())),
        "task": "retrieval",
        "user": "user",
        "item": "item",
    }
    spec = {
        "data": data | {"time_column": "at", "leave_last_out": True, "history": {"length": 4}},
        "embedding": {"embedding_dim": 16},
        "model": {"type": "transformer", "layers": 1, "dropout": 0.1},
        "training": {"epochs": 12, "batch_size": 16, "eval_every_steps": 60},
    }
    for patch in patches:
        spec = json_merge_patch.merge(spec, copy.deepcopy(patch))
    return spec
