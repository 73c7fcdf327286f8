"""The lists that a device finds for retrieval's metrics, against those that are served."""

import numpy as np

from benchmarks.gpu.run import Run
from benchmarks.report import Check, Findings
from rowwise.families.base import Tower
from rowwise.inference.ranking import top_unseen
from rowwise_tasks.training.evaluation.top_k import TopK
from rowwise_tasks.training.runtime_api.active import runtime
from rowwise_tasks.training.runtime_api.base import Devices

_K, _USERS, _WIDTH = 10, 600, 16


def lists_that_differ(devices: Devices, users: int, items: int) -> int:
    """The vectors are whole numbers, so that every score is exact and many are equal."""
    rng, shapes = np.random.default_rng(0), ((users, _WIDTH), (items, _WIDTH), (items, 1))
    queries, vectors, offsets = (rng.integers(-3, 4, shape).astype("f") for shape in shapes)
    seen = [np.unique(rng.integers(0, items, 200)) for _ in queries]
    found, every = TopK(devices, _K)(queries, Tower(vectors, offsets), seen), np.arange(items)
    return sum(
        not np.array_equal(places, top_unseen(vectors @ query + offsets[:, 0], every, had, _K))
        for places, query, had in zip(found, queries, seen, strict=True)
    )


def check(run: Run) -> Findings:
    wrong = lists_that_differ(runtime.device(run.device), _USERS, items := 2 * run.rows)
    name = f"The top {_K} of {items:,} items are those of the host"
    return Findings(checks=[Check(name, not wrong, f"{wrong} of {_USERS} lists differ.")])
