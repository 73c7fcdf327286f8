"""Checks `data.user`, `data.item` and `data.item_features`, and what retrieval needs."""

from collections.abc import Iterator

from rowwise.families.architecture import Architecture
from rowwise.families.base import ModelFamily
from rowwise.families.registry import NoFamily, family_named
from rowwise.settings.checks import suggest
from rowwise.settings.faults import Fault
from rowwise_tasks.spec.job import JobSpec

_FEW_NEGATIVES = 16


def role_faults(spec: JobSpec) -> Iterator[Fault]:
    """Yield the faults in the user and item columns, and in a retrieval job's settings."""
    yield from (fault.under("data") for fault in (*_pair_faults(spec), *_feature_faults(spec)))
    if not spec.task.ranks_items:
        return
    if (family := _family_of(spec)) and not family.has_towers:
        detail = (
            "Retrieval needs a model with towers. Set model.type to one such as 'factorization' "
            "or 'two_tower'."
        )
        yield Fault(("model", "type"), detail)
    name = spec.embedding.table_of.get(spec.data.item or "", "")
    if (table := spec.embedding.tables.get(name)) and table.ids == "hash":
        detail = (
            "Retrieval returns items by their ids, and hashing loses those. Set ids to "
            f"'vocabulary' in the table {name!r}."
        )
        yield Fault(("embedding", "tables", name, "ids"), detail)
    if spec.training.batch_size == 1:
        detail = (
            "batch_size must be above 1 for retrieval, which contrasts each item with the others "
            "in its batch. Set it to about 512."
        )
        yield Fault(("training", "batch_size"), detail)


def role_advice(spec: JobSpec, architecture: Architecture) -> Iterator[Fault]:
    """Yield a warning for each setting that would do little for a retrieval job."""
    if not spec.task.ranks_items:
        return
    assert architecture.sides
    if spec.model.type == "factorization" and architecture.sides[0].numeric:
        yield Fault(
            ("data", "numeric"),
            "A factorization adds a user's numbers to every item's score alike, so they have no "
            "effect on a list. Set model.type to 'two_tower' or, if the numbers describe the "
            "item, list them in data.item_features.",
        )
    if spec.training.batch_size < _FEW_NEGATIVES:
        yield Fault(
            ("training", "batch_size"),
            f"A batch_size of {spec.training.batch_size} gives retrieval too few items to choose "
            "among, so it will learn little. Set it to about 512.",
        )
    is_replicated = spec.distribution.strategy == "mirrored" or spec.accelerator == "tpu"
    if is_replicated:
        yield Fault(
            ("distribution",),
            "Retrieval's softmax needs the whole batch, so each replica computes all of it, and "
            "they gain no speed over one device. Train on one device.",
        )


def _pair_faults(spec: JobSpec) -> Iterator[Fault]:
    data, columns = spec.data, spec.embedding.table_of
    needs = {
        "Retrieval": spec.task.ranks_items,
        f"A {spec.model.type} model": (family := _family_of(spec)) and family.needs_sides,
        "data.user": data.user,
        "data.item": data.item,
        "data.item_features": data.item_features,
        "data.history": data.history,
        "data.items": data.items,
        "data.users": data.users,
    }
    cause = next((name for name, is_so in needs.items() if is_so), None)
    for field, column in (("user", data.user), ("item", data.item)):
        if column is None:
            if cause:
                yield Fault(
                    (field,), f"{cause} needs data.{field}. Set it to the column of {field} ids."
                )
        elif column not in columns and not (field == "user" and data.history):
            detail = (
                f"data.{field} names {column!r}, which is no id column of embedding. Add it "
                "there, or name another."
            )
            yield Fault((field,), f"{detail} {suggest(column, columns)}")
        elif column in spec.embedding.multi:
            yield Fault(
                (field,),
                f"data.{field} names {column!r}, which has several ids in a cell. Name a column "
                "with one.",
            )
    if data.user and data.user == data.item:
        yield Fault(("item",), "data.item names the same column as data.user. Name another.")


def _feature_faults(spec: JobSpec) -> Iterator[Fault]:
    data, inputs = spec.data, [*spec.embedding.table_of, *spec.data.numeric]
    for index, column in enumerate(data.item_features or ()):
        if column in (data.user, data.item):
            yield Fault(
                ("item_features", index),
                f"{column!r} is data.user or data.item, so it cannot be an item feature. Remove "
                "it from data.item_features.",
            )
        elif column not in inputs:
            detail = f"The model does not read {column!r}. Add it to embedding or data.numeric."
            yield Fault(("item_features", index), f"{detail} {suggest(column, inputs)}")


def _family_of(spec: JobSpec) -> type[ModelFamily] | None:
    try:
        return family_named(spec.model.type)
    except NoFamily:  # That fault is listed with the model's.
        return None
