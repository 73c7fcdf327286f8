"""Checks `data.items` and `data.users` against a spec, from the start of each file."""

from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from rowwise.settings.faults import Fault
from rowwise_tasks.data import sample
from rowwise_tasks.data.columns import Columns, flat_ids
from rowwise_tasks.data.joining import key_fault
from rowwise_tasks.data.opening import opened
from rowwise_tasks.data.sources import Sources
from rowwise_tasks.errors import Refusal
from rowwise_tasks.spec.data import SideFile
from rowwise_tasks.spec.job import JobSpec

_FIELDS: dict[SideFile, str] = {"items": "item_features", "users": "user_features"}


def with_features(sources: Sources, spec: JobSpec) -> JobSpec:
    """Return the spec with the columns of each side file listed, where it lists none itself."""
    data, changes = spec.data, {}
    inputs = sorted({*spec.embedding.table_of, *data.numeric} - {data.user, data.item})
    for side, (key, _) in data.joins.items():
        if getattr(data, _FIELDS[side]) is None:
            with suppress(Refusal):  # `side_faults` reports it.
                name, form = next(iter(data.inputs(side).values()))
                source = sources.get(sources.expand(name)[0])
                with opened(source, form, [key], at_most=sample.HEADER_BYTES) as head:
                    if head.positions(key):
                        changes[_FIELDS[side]] = list(filter(head.positions, inputs))
    return spec.model_copy(update={"data": data.model_copy(update=changes)})


def side_faults(sources: Sources, spec: JobSpec, ids: dict[str, list[pa.Array]]) -> Iterator[Fault]:
    """Yield the faults of the side files, and add the ids that they show to `ids`, by table."""
    for side, (key, names) in spec.data.joins.items():
        columns, keys = Columns.of(spec).of_side_file(key, names), []
        for path, (name, form) in spec.data.inputs(side).items():
            try:
                for source in map(sources.get, sources.expand(name)[:1]):
                    with opened(source, form, columns.names, at_most=sample.HEAD_BYTES) as head:
                        for _, typed in head.read(columns, {}):
                            keys.append(typed["user"])
                            for index, column in enumerate(columns.ids):
                                table = spec.embedding.table_of[column]
                                ids.setdefault(table, []).append(flat_ids(typed[f"id_{index}"]))
            except Refusal as error:
                yield Fault(path, str(error))
        if detail := key_fault(side, key, pa.chunked_array(keys, pa.string())):
            yield Fault(("data", side), detail)
        if side == "items" and key in spec.embedding.table_of:
            ids.setdefault(spec.embedding.table_of[key], []).extend(keys)
