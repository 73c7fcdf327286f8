"""Reads one file as a job does, with no service."""

from typing import NamedTuple

import pyarrow as pa

from rowwise_tasks.data.notations import Notations
from rowwise_tasks.data.opening import opened
from rowwise_tasks.data.sources import File
from rowwise_tasks.spec.data import Format


class Found(NamedTuple):
    rows: dict
    notes: list


def read_file(path, content, columns, **form):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    notations = Notations()
    with opened(File(path.name, str(path)), Format(**form), columns.names) as file:
        while True:
            batches = [typed for _, typed in file.read(columns, notations.of_file(path))]
            if not notations.settle():
                rows = pa.Table.from_batches(batches, columns.schema).to_pydict()
                return Found(rows, [*file.notes, *notations.notes.values()])
