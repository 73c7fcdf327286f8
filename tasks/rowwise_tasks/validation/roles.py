"""The rules on `data.user`, `data.item` and `data.item_features`, and on retrieval."""

from collections.abc import Iterator

from rowwise.families.architecture import Architecture
from rowwise.families.base import ModelFamily
from rowwise.families.registry import NoFamily, family_named
from rowwise.settings.checks import suggest
from rowwise.settings.faults import Fault
from rowwise_tasks.spec.job import JobSpec

_FEW_NEGATIVES = 16


def role_faults(spec: JobSpec) -> Iterator[Fault]:
    yield from (fault.under("data") for fault in (*_pair_faults(spec), *_feature_faults(spec)))
    if not spec.task.ranks_items:
        return
    if (family := _family_of(spec)) and not family.has_towers:
        detail = "Retrieval needs a family with towers, such as 'factorization' or 'two_tower'."
        yield Fault(("model", "type"), detail)
    name = spec.embedding.table_of.get(spec.data.item or "", "")
    if (table := spec.embedding.tables.get(name)) and table.ids == "hash":
        detail = "Retrieval names its items, and hashing loses their ids. Use 'vocabulary'."
        yield Fault(("embedding", "tables", name, "ids"), detail)
    if spec.training.batch_size == 1:
        detail = "Retrieval tells each item from the batch's others. Raise it, to 512 or so."
        yield Fault(("training", "batch_size"), detail)


def role_advice(spec: JobSpec, architecture: Architecture) -> Iterator[Fault]:
    if not spec.task.ranks_items:
        return
    assert architecture.sides
    if spec.model.type == "factorization" and architecture.sides[0].numeric:
        yield Fault(
            ("data", "numeric"),
            "A factorization adds a user's numbers to every item's score alike, so they have no "
            "effect on a list. Use 'two_tower' or, if they describe the item, data.item_features.",
        )
    if spec.training.batch_size < _FEW_NEGATIVES:
        yield Fault(("training", "batch_size"), "So few items to choose among teach little.")
    is_replicated = spec.distribution.strategy == "mirrored" or spec.accelerator == "tpu"
    if is_replicated:
        yield Fault(
            ("distribution",),
            "The softmax needs the whole batch, so each replica computes all of it. They gain no "
            "speed over one device.",
        )


def _pair_faults(spec: JobSpec) -> Iterator[Fault]:
    data, columns = spec.data, spec.embedding.table_of
    needs = {
        "Retrieval": spec.task.ranks_items,
        f"A {spec.model.type} model": (family := _family_of(spec)) and family.needs_sides,
        "data.user": data.user,
        "data.item": data.item,
        "data.item_features": data.item_features,
    }
    cause = next((name for name, is_so in needs.items() if is_so), None)
    for field, column in (("user", data.user), ("item", data.item)):
        if column is None:
            if cause:
                yield Fault((field,), f"{cause} needs it. Set it to the column of {field} ids.")
        elif column not in columns:
            detail = f"{column!r} is no id column of embedding. Add it there, or name another."
            yield Fault((field,), f"{detail} {suggest(column, columns)}")
        elif column in spec.embedding.multi:
            yield Fault((field,), f"{column!r} has several ids in a cell. Name a column with one.")
    if data.user and data.user == data.item:
        yield Fault(("item",), "It is the user's column too. Name another.")


def _feature_faults(spec: JobSpec) -> Iterator[Fault]:
    data, inputs = spec.data, [*spec.embedding.table_of, *spec.data.numeric]
    for index, column in enumerate(data.item_features or ()):
        if column in (data.user, data.item):
            yield Fault(("item_features", index), "It is data.user or data.item. Remove it.")
        elif column not in inputs:
            detail = f"The model does not read {column!r}. Add it to embedding or data.numeric."
            yield Fault(("item_features", index), f"{detail} {suggest(column, inputs)}")


def _family_of(spec: JobSpec) -> type[ModelFamily] | None:
    try:
        return family_named(spec.model.type)
    except NoFamily:  # That fault is listed with the model's.
        return None
