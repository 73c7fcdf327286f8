"""Checks the rules that tie a spec's fields to each other."""

from collections.abc import Iterator

from rowwise.encoding.transforms import BUCKETED
from rowwise.families.base import ModelFamily
from rowwise.families.registry import NoFamily, family_named
from rowwise.settings.checks import suggest
from rowwise.settings.faults import Fault
from rowwise_tasks.spec.data import ANY_COLUMN, Data
from rowwise_tasks.spec.fields import Path
from rowwise_tasks.spec.job import OPTIMIZERS, Embedding, JobSpec, Model, Optimizer, Schedule
from rowwise_tasks.spec.parsing import UNREADABLE
from rowwise_tasks.validation.labels import label_faults
from rowwise_tasks.validation.next_item import next_item_faults
from rowwise_tasks.validation.roles import role_faults
from rowwise_tasks.validation.trees import tree_faults

_MAY_BE_INPUTS = "weight_column", "time_column", "group_column"


def column_uses(spec: JobSpec) -> dict[Path, str]:
    """Return each column that the spec reads, by the path of the field that names it."""
    uses: dict[Path, str | None] = {("data", "label"): spec.data.label}
    uses |= {("data", "labels", name): name for name in spec.data.labels or ()}
    uses |= {("data", "segments", i): name for i, name in enumerate(spec.data.segments or ())}
    uses |= {("data", "numeric", index): name for index, name in enumerate(spec.data.numeric)}
    uses |= {("embedding", "features", name): name for name in spec.embedding.features}
    uses |= {("embedding", "columns", i): name for i, name in enumerate(spec.embedding.columns)}
    uses |= {("data", x): getattr(spec.data, x) for x in _MAY_BE_INPUTS}
    if spec.data.history and spec.data.user not in spec.embedding.table_of:
        uses["data", "user"] = spec.data.user
    for name, feature in spec.embedding.features.items():
        uses["embedding", "features", name, "weight_column"] = feature.weight_column
    return {path: name for path, name in uses.items() if name and name != UNREADABLE}


def argument_faults(entry: Model | Optimizer) -> list[Fault]:
    """Return the faults in the type and the arguments of a model or an optimizer."""
    if isinstance(entry, Optimizer) and entry.type not in OPTIMIZERS:
        return [Fault(("type",), f"Unknown type {entry.type!r}. {suggest(entry.type, OPTIMIZERS)}")]
    try:
        kind = family_named(entry.type) if isinstance(entry, Model) else OPTIMIZERS[entry.type]
    except NoFamily as error:
        return [Fault(("type",), str(error))]
    return kind.faults(entry.arguments)


def consistency_faults(spec: JobSpec) -> Iterator[Fault]:
    """Yield the faults that show in the spec itself, without opening a file."""
    yield from _column_faults(spec)
    yield from _validation_faults(spec)
    yield from role_faults(spec)
    yield from next_item_faults(spec)
    if spec.training.max_steps == 0 and not spec.warm_start:
        yield Fault(
            ("training", "max_steps"),
            "max_steps must be 1 or more, except in a warm start. Raise it, or remove it.",
        )
    yield from label_faults(spec)
    yield from tree_faults(spec)
    yield from (fault.under("data") for fault in _transform_faults(spec.data))
    yield from _frozen_faults(spec)
    yield from (fault.under("embedding") for fault in _table_faults(spec.embedding))
    yield from (fault.under("embedding") for fault in _embedding_faults(spec.embedding))
    yield from (fault.under("model") for fault in argument_faults(spec.model))
    for name, entry in spec.optimizers.items():
        yield from (fault.under("optimizer", name) for fault in argument_faults(entry))
        if entry.schedule:
            faults = _schedule_faults(entry.schedule)
            yield from (fault.under("optimizer", name, "schedule") for fault in faults)


def width_faults(spec: JobSpec, family: ModelFamily) -> Iterator[Fault]:
    """Yield a fault if the model needs tables of one width, and theirs differ."""
    widths = spec.embedding.widths
    if family.needs_equal_widths and len(set(widths.values())) > 1:
        given = ", ".join(f"{name} has {width}" for name, width in widths.items())
        yield Fault(
            ("embedding", "tables"),
            f"A {spec.model.type} model multiplies its tables' rows, so they need one "
            f"embedding_dim, but {given}. Make them equal, or use the type 'mlp'.",
        )


def _column_faults(spec: JobSpec) -> Iterator[Fault]:
    # Headers match in any case, so names that differ only by case would be one column.
    labels = {column.strip().casefold() for column, _ in spec.data.label_specs.values()}
    seen = set()
    for path, column in column_uses(spec).items():
        if column.strip().casefold() in labels and path[1] not in ("label", "labels", "segments"):
            yield Fault(
                path,
                f"{column!r} is the label, so it cannot be used here too. Remove it.",
            )
            continue
        if path[-1] in _MAY_BE_INPUTS and len(path) % 2 == 0:
            continue
        if (use := (path[1] if path[1] == "segments" else path[0], column)) in seen:
            yield Fault(path, f"{column!r} is listed twice. Remove one.")
        seen.add(use)


def _validation_faults(spec: JobSpec) -> Iterator[Fault]:
    """Yield the faults in how the validation rows are chosen and used."""
    if spec.data.validation is not None and spec.data.validation_fraction is not None:
        yield Fault(
            ("data", "validation_fraction"),
            "data.validation and data.validation_fraction exclude each other. Remove one.",
        )
    elif spec.data.leave_last_out:
        if spec.data.validation is not None or spec.data.validation_fraction is not None:
            detail = (
                "data.leave_last_out cannot be combined with data.validation or "
                "data.validation_fraction. Keep only one of them."
            )
            yield Fault(("data", "leave_last_out"), detail)
        elif not (spec.data.time_column and spec.data.user):
            detail = (
                "data.leave_last_out holds out each user's latest row, so it needs data.user and "
                "data.time_column. Set both."
            )
            yield Fault(("data", "leave_last_out"), detail)
    elif spec.data.time_column and not (spec.data.validation_fraction or spec.data.history):
        yield Fault(
            ("data", "time_column"),
            "data.time_column chooses the rows that data.validation_fraction holds out, and "
            "there are none. Remove it, or set that fraction or data.leave_last_out in place of "
            "data.validation.",
        )
    if spec.data.lacks_validation:
        for field in ("eval_every_steps", "early_stopping_patience", "monitor", "calibration"):
            if getattr(spec.training, field) is not None:
                yield Fault(
                    ("training", field),
                    f"{field} needs validation rows. Remove it, or raise data.validation_fraction.",
                )


def _transform_faults(data: Data) -> Iterator[Fault]:
    for column, transform in (data.transforms or {}).items():
        if column not in data.numeric and (column != ANY_COLUMN or not data.numeric):
            yield Fault(
                ("transforms", column),
                f"The transform for {column!r} matches no column of data.numeric. Add the column "
                "there, or remove the transform.",
            )
        if transform.buckets and not transform.unfitted.buckets:
            yield Fault(
                ("transforms", column, "buckets"),
                "buckets needs the type 'quantile_buckets' or 'piecewise_linear'. Set such a type, "
                "or remove buckets.",
            )
        if transform.missing_indicator is not None and transform.type in (*BUCKETED, "calendar"):
            detail = f"{transform.type!r} always tells a missing value apart. Remove this."
            yield Fault(("transforms", column, "missing_indicator"), detail)
        if transform.trend is not None and transform.type != "calendar":
            detail = "trend needs the type 'calendar'. Set that type, or remove trend."
            yield Fault(("transforms", column, "trend"), detail)


def _frozen_faults(spec: JobSpec) -> Iterator[Fault]:
    for name, table in spec.embedding.tables.items():
        if table.frozen and not (table.initial_vectors or spec.warm_start):
            detail = "A frozen table would keep its random rows. Give it initial_vectors."
            yield Fault(("embedding", "tables", name, "frozen"), detail)
        if table.frozen and table.initial_vectors and table.min_count > 1:
            detail = "A frozen table knows every id of its initial_vectors. Remove min_count."
            yield Fault(("embedding", "tables", name, "min_count"), detail)


def _schedule_faults(schedule: Schedule) -> Iterator[Fault]:
    for field in ("decay_steps", "final_fraction"):
        if schedule.type == "constant" and getattr(schedule, field) is not None:
            yield Fault(
                (field,),
                f"{field} has no effect, as a constant rate does not decay. Set the schedule's "
                f"type, or remove {field}.",
            )
    if schedule.type == "exponential" and not schedule.final_fraction:
        yield Fault(
            ("final_fraction",),
            "final_fraction must be above 0 for an exponential decay. Set it to a value such as "
            "0.1.",
        )


def _table_faults(embedding: Embedding) -> Iterator[Fault]:
    pooled = {
        embedding.features[c].table
        for c, how in embedding.multi.items()
        if not how.max_sequence_length
    }
    for name, table in embedding.tables.items():
        if (table.ids == "vocabulary") != (table.vocabulary_size is None):
            detail = (
                f"The table {name!r} takes no vocabulary_size, as its vocabulary comes from the "
                "data. To limit its size, raise min_count instead, or set ids to 'hash'."
            )
            if table.vocabulary_size is None:
                detail = (
                    f"The table {name!r} has no vocabulary_size, and {table.ids} ids need one. "
                    "Set it to the number of rows."
                )
            yield Fault(("tables", name, "vocabulary_size"), detail)
        if table.combiner and name not in pooled:
            detail = (
                f"No feature combines rows of the table {name!r}, so its combiner has no effect. "
                "Give a feature a separator, or remove the combiner."
            )
            yield Fault(("tables", name, "combiner"), detail)
    if embedding.min_count and not embedding.columns:
        yield Fault(
            ("min_count",),
            "embedding.min_count is only for embedding.columns. Set min_count on each table "
            "instead.",
        )


def _embedding_faults(embedding: Embedding) -> Iterator[Fault]:
    tables, used = embedding.all_tables, set(embedding.table_of.values())
    if not used:
        yield Fault(
            ("features",),
            "The model needs an id column. List some in embedding.columns, or give "
            "embedding.features and embedding.tables.",
        )
    for column, feature in embedding.features.items():
        if feature.table not in tables:
            choices = f" {suggest(feature.table, tables)}" if tables else ""
            yield Fault(
                ("features", column, "table"),
                f"There is no table {feature.table!r}. Add it to embedding.tables, or name "
                f"another.{choices}",
            )
    for name in embedding.tables:
        if name in embedding.columns:
            yield Fault(
                ("tables", name),
                f"embedding.columns already makes a table {name!r}. Move that column to "
                "embedding.features, or remove this table.",
            )
        # A misspelled table name leaves the right table unused, which is not a second fault.
        elif name not in used and used and used <= tables.keys():
            yield Fault(
                ("tables", name),
                f"No feature reads the table {name!r}. Add a feature that does, or remove the "
                "table.",
            )
