"""One epoch of a job on a million Criteo-shaped rows, and on ten million. It needs Linux."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.parts import run_apart
from benchmarks.report import Figure, Findings
from benchmarks.service import idle_trainer, peak_memory, seconds_between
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


def polars_seconds(log: Path) -> float:
    """Time Polars as it reads a log, numbers its ids and standardizes its counts."""
    import polars as pl

    begun = time.perf_counter()
    schema = dict.fromkeys(["click", *_COUNTS], pl.Float64) | dict.fromkeys(_CATEGORIES, pl.String)
    rows = pl.read_csv(log, separator="\t", has_header=False, schema=schema)
    logs = pl.col(_COUNTS).sign() * pl.col(_COUNTS).abs().log1p()
    rows.select(
        pl.col("click").cast(pl.Float32),
        ((logs - logs.mean()) / logs.std()).fill_null(0).cast(pl.Float32),
        pl.col(_CATEGORIES).cast(pl.Categorical).to_physical(),
    )
    return time.perf_counter() - begun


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
                prepared = seconds_between(client, job, "running", "prepared")
            if rows == _ROWS[0]:
                polars = run_apart("scale:polars_seconds", log)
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
        Figure(f"Polars on {_ROWS[0]:,} rows", polars, " s"),
        Figure("Preparing those, against Polars", figures[0][0] / polars, at_most=1.5),
        Figure("Ten times the rows: preparing", prepared, at_most=11),
        Figure("Ten times the rows: the whole job", whole, at_most=12),
        Figure("Ten times the rows: peak memory", peak, at_most=1.15),
    ]
    return found
