"""Leaves most of a binary task's negatives out of its training rows."""

from pathlib import Path

from rowwise_tasks.data import order
from rowwise_tasks.data.parsed import Parsed, writing
from rowwise_tasks.data.progress import Progress


def downsample(rows: Parsed, target: Path, rate: float, seed: int, progress: Progress) -> None:
    """Write a file with all the positives of some rows, and about `rate` of the negatives."""
    start = 0
    with writing(target, rows.schema) as writer:
        for batch in rows.batches():
            is_drawn = order.sampled(seed, rate, start, start := start + len(batch))
            writer.write(batch.filter(is_drawn | (batch["label_0"].to_numpy() == 1)))
            progress("sampling the negatives", start / len(rows))
