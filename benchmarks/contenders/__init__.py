"""What is timed. Each function takes a workload and a thread count, and returns a `Round`."""

import time
from collections.abc import Callable, Sequence

from rowwise_tasks.data.batches import Batch

Round = Callable[[Sequence[Batch]], tuple[list[float], float]]
"""Trains on these batches. Gives samples of the seconds that a step takes, and the mean loss."""


def step_by_step(step: Callable[[Batch], float]) -> Round:
    def run(batches: Sequence[Batch]) -> tuple[list[float], float]:
        seconds, total = [], 0.0
        for batch in batches:
            start = time.perf_counter()
            total += step(batch)
            seconds.append(time.perf_counter() - start)
        return seconds, total / len(batches)

    return run
