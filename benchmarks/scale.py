"""One epoch of a job on a million Criteo-shaped rows, and on ten million. It needs Linux."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.report import Figure, Findings
from benchmarks.service import idle_trainer, peak_memory
from rowwise_app.server import embedded
from rowwise_tasks.config import Config

_ROWS = 1_000_000, 10_000_000
_ROWS_AT_ONCE = 250_000
_IDS = 20_000
"""A million rows meet nearly all of them, so both logs have the same vocabularies."""
_COUNTS, _CATEGORIES = [f"I{i}" for i in range(13)], [f"C{i}" for i in range(26)]


def _write(path: Path, rows: int) -> None:
    """Tabs, no header, blanks and hexadecimal ids. All clicks come last, to try the shuffle."""
    rng = np.random.default_rng(0)
    spellings = pa.array([f"{x:08x}" for x in rng.choice(2**32, _IDS, replace=False)])
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with path.open("wb") as file:
        for start in range(0, rows, _ROWS_AT_ONCE):
            size = _ROWS_AT_ONCE
            click = (np.arange(start, start + size) >= 0.75 * rows).astype(np.int8)
            counts = [
                pa.array(rng.geometric(0.02 + 0.01 * click), mask=rng.random(size) < 0.2)
                for _ in _COUNTS
            ]
            ids = [spellings.take((_IDS ** rng.random(size)).astype(int)) for _ in _CATEGORIES]
            table = pa.table([click, *counts, *ids], ["click", *_COUNTS, *_CATEGORIES])
            csv.write_csv(table, file, options)


def measure(rounds: int) -> Findings:
    data = {
        "train": "log.tsv",
        "format": {"columns": ["click", *_COUNTS, *_CATEGORIES]},
        "label": "click",
        "task": "binary",
        "numeric": _COUNTS,
        "transforms": {"*": {"type": "signed_log"}},
    }
    spec = {
        "data": data,
        "embedding": {"columns": _CATEGORIES, "embedding_dim": 16},
        "model": {"type": "mlp", "embedding_l2": 0.001},
        "training": {"epochs": 1, "batch_size": 2048},
    }
    found, figures = Findings(), []
    for rows in _ROWS:
        with TemporaryDirectory() as folder:
            _write(log := Path(folder, "log.tsv"), rows)
            home = Path(folder, "home")
            config = Config(home=home, database_url=None, broker_url=None, data_roots=(folder,))
            with embedded(config) as client:
                trainer, begun = idle_trainer(), time.perf_counter()
                peak = peak_memory(client, trainer, job := client.submit(spec))
                whole, job = time.perf_counter() - begun, client.job(job["id"])
                moments = {
                    e["kind"]: np.datetime64(e["created_at"][:-1]) for e in client.events(job["id"])
                }
            prepared = (moments["prepared"] - moments["running"]) / np.timedelta64(1, "s")
            figures.append((prepared, whole, peak))
            found.figures += [
                Figure(f"{rows:,} rows: the file", log.stat().st_size / 1e9, " GB"),
                Figure(f"{rows:,} rows: preparing", prepared, " s"),
                Figure(f"{rows:,} rows: the whole job", whole, " s"),
                Figure(f"{rows:,} rows: peak memory", peak, " GB"),
                Figure(f"{rows:,} rows: AUC", job["metrics"]["auc"], "", at_least=0.8),
            ]
    prepared, whole, peak = np.divide(figures[1], figures[0]).tolist()
    found.figures += [
        Figure("Ten times the rows: preparing", prepared, at_most=12),
        Figure("Ten times the rows: the whole job", whole, at_most=12),
        Figure("Ten times the rows: peak memory", peak, at_most=1.15),
    ]
    return found
