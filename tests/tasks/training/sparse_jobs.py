"""A job whose steps touch few rows, so that its checkpoints are deltas."""

import numpy as np

from rowwise_tasks.store.manifest import Manifest
from rowwise_tasks.store.schema import Checkpoint

ROWS = 3200
"""Each has ids of its own, so a step of 32 touches 1% of each table."""
TRAINING = {"batch_size": 32, "checkpoint_every_steps": 4, "keep_checkpoints": 99, "max_steps": 12}


def submitter(api):
    """A function that submits the job, with any patches to its spec."""
    rng = np.random.default_rng(0)
    lines = [f"u{row},i{row},{row % 50},{rng.integers(1, 6)}" for row in range(ROWS)]
    data = api.upload("\n".join(["user,item,age,rating", *lines]).encode())
    patch = {
        "data": {"train": data, "validation_fraction": 0},
        "embedding": {"tables": {name: {"embedding_dim": 8} for name in ("users", "items")}},
        "training": TRAINING,
    }
    return lambda *patches: api.submit(patch, *patches)


def manifests(api, service, job):
    with service.database.read() as session:
        rows = [session.get(Checkpoint, c["id"]) for c in api.list(job, "checkpoints")]
        return {row.iterations: Manifest.load(row.manifest) for row in rows}


def digests(api, job):
    return {c["iterations"]: c["digest"] for c in api.list(job, "checkpoints")}
