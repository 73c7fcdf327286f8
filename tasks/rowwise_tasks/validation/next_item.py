"""Checks the settings for histories, side files, and the items that a step samples or hides."""

from collections.abc import Iterator

from rowwise.families.signature import HISTORY
from rowwise.settings.faults import Fault
from rowwise_tasks.spec.job import JobSpec


def next_item_faults(spec: JobSpec) -> Iterator[Fault]:
    """Yield the faults in those settings, without opening a file."""
    yield from _history_faults(spec)
    yield from _side_file_faults(spec)
    if spec.model.kind.is_sequential:
        yield from _sequential_faults(spec)
    if spec.training.negatives and not spec.task.ranks_items:
        detail = "negatives needs data.task to be 'retrieval'. Remove it."
        yield Fault(("training", "negatives"), detail)
    if spec.training.hide_item_ids and not spec.data.item_features:
        detail = (
            "hide_item_ids teaches the model to use the items' features, but it has none. Set "
            "data.item_features."
        )
        yield Fault(("training", "hide_item_ids"), detail)


def _history_faults(spec: JobSpec) -> Iterator[Fault]:
    data = spec.data
    if not data.history:
        if spec.model.kind.needs_history:
            detail = f'A {spec.model.type} model needs data.history, such as {{"length": 20}}.'
            yield Fault(("data", "history"), detail)
        return
    if not data.time_column:
        detail = "data.history needs data.time_column, to know which rows are earlier. Set it."
        yield Fault(("data", "time_column"), detail)
    if HISTORY in (*spec.embedding.table_of, *data.numeric, data.user):
        detail = f"data.history makes an input named {HISTORY!r}. Rename your column of that name."
        yield Fault(("data", "history"), detail)
    if data.history.only_positive and not spec.task.has_classes:
        detail = "only_positive needs data.task to be 'binary'. Remove it."
        yield Fault(("data", "history", "only_positive"), detail)
    if data.negative_sample_rate and not data.history.only_positive:
        detail = "The sampled rows would have other histories than the rest. Set only_positive."
        yield Fault(("data", "history"), detail)


def _side_file_faults(spec: JobSpec) -> Iterator[Fault]:
    data, inputs = spec.data, {*spec.embedding.table_of, *spec.data.numeric}
    if data.user_features is not None and not data.users:
        yield Fault(("data", "user_features"), "user_features needs data.users. Remove it.")
    for index, column in enumerate(data.user_features or ()):
        if column not in inputs - {data.user, data.item, *(data.item_features or ())}:
            detail = (
                f"{column!r} is no input that could describe a user. List only inputs other than "
                f"data.user, data.item and the item's features."
            )
            yield Fault(("data", "user_features", index), detail)
    for side, features in ("items", data.item_features), ("users", data.user_features):
        if getattr(data, side) and features == []:
            detail = (
                f"The model reads no column of data.{side}. Add some to embedding or data.numeric."
            )
            yield Fault(("data", side), detail)
    name = spec.embedding.table_of.get(data.item or "", "")
    if data.items and (table := spec.embedding.tables.get(name)) and table.ids == "hash":
        detail = "data.items gives each item features of its own, so its ids cannot be hashed."
        yield Fault(("embedding", "tables", name, "ids"), detail)


def _sequential_faults(spec: JobSpec) -> Iterator[Fault]:
    data, model = spec.data, f"A {spec.model.type} model"
    if not spec.task.ranks_items:
        detail = f"{model} predicts the next item. Set data.task to 'retrieval', or use 'din'."
        yield Fault(("model", "type"), detail)
    inputs = {*spec.embedding.table_of, *data.numeric}
    if unused := sorted(inputs - {data.item, *(data.item_features or ())}):
        yield Fault(
            ("embedding",) if unused[0] in spec.embedding.table_of else ("data", "numeric"),
            f"{model} knows a user by their history alone, and would not read {unused[0]!r}. "
            f"Remove it or, if it describes the item, list it in data.item_features.",
        )
    if data.history and data.history.skip_ties:
        yield Fault(
            ("data", "history", "skip_ties"),
            f"{model} needs one order of each user's items. Remove skip_ties.",
        )
    if data.weight_column:
        detail = f"{model} trains on whole histories, so a row cannot have a weight of its own."
        yield Fault(("data", "weight_column"), detail)
    if spec.training.negatives and spec.training.negatives.mask_repeats is False:
        yield Fault(("training", "negatives", "mask_repeats"), f"{model} always masks repeats.")
