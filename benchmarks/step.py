"""Times the trainer's step against stock Keras: `python -m benchmarks.step`."""

import argparse
import dataclasses
import json
import os
import statistics
import sys
import time

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tensorflow as tf

from benchmarks import contenders
from benchmarks.workload import Workload
from rowwise_tasks.config import usable_cores

TARGET = 4.0
WARM_UP = 3


def measure(workload: Workload, rounds: int, steps: int) -> dict[str, dict[str, float]]:
    """The contenders take turns on the same batches, so that a busy machine slows them alike."""
    entries = {
        "stock Keras": contenders.stock_keras(workload),
        "Rowwise": contenders.rowwise_trainer(workload),
        "Rowwise, 10× the rows": contenders.rowwise_trainer(
            larger := dataclasses.replace(workload, rows=10 * workload.rows)
        ),
    }
    count = WARM_UP + rounds * steps
    shared = workload.batches(count)
    batches = dict(zip(entries, (shared, shared, larger.batches(count)), strict=True))
    times: dict[str, list[float]] = {name: [] for name in entries}
    losses: dict[str, list[float]] = {name: [] for name in entries}
    for turn in (slice(WARM_UP), *(slice(i, i + steps) for i in range(WARM_UP, count, steps))):
        for name, step in entries.items():
            for batch in batches[name][turn]:
                start = time.perf_counter()
                losses[name].append(step(batch))
                times[name].append(1000 * (time.perf_counter() - start))
    results = {}
    for name in entries:
        low, median, high = statistics.quantiles(times[name][WARM_UP:], n=4)
        loss = statistics.fmean(losses[name][-steps:])
        results[name] = {"median_ms": median, "q1_ms": low, "q3_ms": high, "loss": loss}
    for result in results.values():
        result["speedup"] = results["stock Keras"]["median_ms"] / result["median_ms"]
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=20, help="steps in a round")
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")
    options = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(usable_cores())
    results = measure(Workload(), options.rounds, options.steps)
    if options.json:
        print(json.dumps({"threads": usable_cores(), "results": results}, indent=2))
    else:
        print(f"{usable_cores()} threads, {options.rounds} rounds of {options.steps} steps")
        print(f"{'':24}{'ms a step':>10}{'quartiles':>16}{'vs stock':>10}{'last loss':>11}")
        for name, r in results.items():
            spread = f"{r['q1_ms']:.1f}–{r['q3_ms']:.1f}"
            print(
                f"{name:24}{r['median_ms']:10.1f}{spread:>16}{r['speedup']:9.1f}×{r['loss']:11.4f}"
            )
    if results["Rowwise"]["speedup"] < TARGET:
        sys.exit(f"Below the target of {TARGET}× stock Keras.")


if __name__ == "__main__":
    main()
