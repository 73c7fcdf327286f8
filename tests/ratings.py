"""A small rating file with structure that a model can learn, and a spec for it."""

import copy

import json_merge_patch
import numpy as np

ROWS, BATCH, STEPS_AN_EPOCH = 1000, 64, 15  # 900 rows train, so an epoch ends on a short batch.


def ratings_csv(rows=ROWS):
    rng = np.random.default_rng(0)
    users, items, age = rng.integers(0, 30, rows), rng.integers(0, 20, rows), rng.normal(size=rows)
    rating = 3 + users % 3 - items % 2 + 0.3 * age + 0.2 * rng.normal(size=rows)
    lines = [
        f"{u:03},i{i},{40 + 10 * a:.1f},{r:.2f},{int(r > 3.5)}"
        for u, i, a, r in zip(users, items, age, rating, strict=True)
    ]
    return "\n".join(["user,item,age,rating,liked", *lines, ""]).encode()


SPEC = {
    "name": "ratings",
    "data": {"label": "rating", "task": "regression", "numeric": ["age"]},
    "embedding": {
        "tables": {"users": {"embedding_dim": 4}, "items": {"embedding_dim": 4}},
        "features": {"user": {"table": "users"}, "item": {"table": "items"}},
    },
    "model": {"type": "factorization", "embedding_l2": 0.01},
    "optimizer": {
        "tables": {
            "variables": ["tables/*"],
            "type": "sparse_adagrad",
            "learning_rate": 0.2,
            "initial_accumulator": 2e-4,
        },
        "dense": {"variables": ["dense/*"], "type": "yogi", "learning_rate": 0.02},
    },
    "training": {"epochs": 3, "batch_size": BATCH},
}


def spec_for(dataset_id, *patches):
    patches = copy.deepcopy([{"data": {"train": dataset_id}}, *patches])
    return json_merge_patch.merge(copy.deepcopy(SPEC), *patches)
