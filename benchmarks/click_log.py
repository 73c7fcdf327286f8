"""A workload as a user would bring it: a CSV file and a job's spec."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.workload import FAMILIES, INITIAL_ACCUMULATOR, LEARNING_RATE, Workload


def write(workload: Workload, steps: int, path: Path) -> None:
    """This many batches, and then one line for each id, so that the tables get all their rows."""
    batches = list(
        itertools.islice(workload.batches(), steps + workload.rows // workload.batch_size + 1)
    )
    lines = steps * workload.batch_size + workload.rows
    ids, numeric, labels = (np.concatenate([b[i] for b in batches])[:lines] for i in range(3))
    rng = np.random.default_rng(0)
    for column in ids.T:
        column[-workload.rows :] = rng.permutation(workload.rows)
    order = rng.permutation(lines)
    columns = [*ids[order].T, *numeric[order].round(3).T, labels[order]]
    csv.write_csv(pa.table(columns, [*workload.names, *_numeric(workload), "click"]), path)


def spec(workload: Workload, dataset_id: str, **training: Any) -> dict[str, Any]:
    data = {"label": "click", "task": "binary", "numeric": _numeric(workload)}
    tables = {"type": "sparse_adagrad", "initial_accumulator": INITIAL_ACCUMULATOR}
    dense = {"type": "adagrad", "initial_accumulator_value": INITIAL_ACCUMULATOR}
    return {
        "data": {"train": dataset_id, "validation_fraction": 0, **data},
        "embedding": {"columns": workload.names, "embedding_dim": workload.width},
        "model": {"type": workload.family, **FAMILIES[workload.family]},
        "optimizer": {
            name: {"variables": [f"{name}/*"], "learning_rate": LEARNING_RATE, **arguments}
            for name, arguments in {"tables": tables, "dense": dense}.items()
        },
        "training": {"batch_size": workload.batch_size, **training},
    }


def _numeric(workload: Workload) -> list[str]:
    return [f"x{index:02}" for index in range(workload.numeric)]
