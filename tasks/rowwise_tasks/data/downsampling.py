"""Leaves most of a binary task's negatives out of its training rows."""

from pathlib import Path

from rowwise_tasks.data import order
from rowwise_tasks.data.parsed import Parsed, writing
from rowwise_tasks.data.progress import Progress


def downsample(path: Path, rate: float, seed: int, progress: Progress) -> None:
    """Rewrite a file of parsed rows with all its positives, and about `rate` of its negatives."""
    rows, start, fewer = Parsed(path), 0, path.with_name("fewer")
    with writing(fewer, rows.schema) as writer:
        for batch in rows.batches():
            is_drawn = order.sampled(seed, rate, start, start := start + len(batch))
            writer.write(batch.filter(is_drawn | (batch["label_0"].to_numpy() == 1)))
            progress("sampling the negatives", start / len(rows))
    for suffix in ("", ".npz"):
        fewer.with_suffix(suffix).replace(path.with_suffix(suffix))
