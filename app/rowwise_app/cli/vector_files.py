"""Downloads a job's model, and writes its item vectors or user vectors as Parquet."""

import os
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet

from rowwise.arrays import Array
from rowwise.inference.model_file import load_model
from rowwise.inference.trained import TrainedModel
from rowwise_app.cli import scoring
from rowwise_app.client import Client, Json
from rowwise_app.client.answers import Job
from rowwise_tasks.config import Config
from rowwise_tasks.data.data_file import DataFile
from rowwise_tasks.errors import Refusal
from rowwise_tasks.worker import backends, processes

_ROWS_AT_ONCE = 20_000


def write(
    client: Client, job: Job, column: str | None, users: Path | None, flags: Json, out: BinaryIO
) -> int:
    """Write the vectors of all items or, given a file of `users`, of its rows. Return how many."""
    os.environ |= backends.environment(backends.for_predictions(Config.load()), "cpu")
    processes.load_runtime()
    count = 0
    try:
        with TemporaryDirectory() as folder:
            client.download(
                job["id"], path := Path(folder, "model"), bool(job["spec"]["data"].get("user"))
            )
            model = load_model(path)
        if users:
            tables = _of_users(model, scoring.users_in(client, job, users, flags, column))
        else:
            ids, vectors = model.item_vectors(column)
            tables = iter([_table({"id": ids}, vectors)])
        if (first := next(tables, None)) is None:
            raise Refusal(f"{users} has no rows.")
        with pyarrow.parquet.ParquetWriter(out, first.schema) as writer:
            for table in chain([first], tables):
                writer.write(table)
                count += len(table)
    except ValueError as error:
        raise Refusal(str(error)) from None
    return count


def _of_users(
    model: TrainedModel, files: Iterator[tuple[DataFile, str, scoring.Records]]
) -> Iterator[pa.Table]:
    for file, column, records in files:
        while batch := list(islice(records, _ROWS_AT_ONCE)):
            rows, cells = zip(*batch, strict=True)
            given = dict(zip(file.names, map(list, zip(*cells, strict=True)), strict=True))
            yield _table(given, model.user_vectors(rows, column))


def _table(texts: dict[str, list[str]], vectors: Array) -> pa.Table:
    name = "vector"
    while name in texts:
        name += "_"
    columns = {heading: pa.array(cells, pa.string()) for heading, cells in texts.items()}
    return pa.table(
        columns | {name: pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])}
    )
