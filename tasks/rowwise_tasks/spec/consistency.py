"""The rules that tie a spec's fields to each other."""

from collections.abc import Iterator, Mapping

from rowwise.settings.checks import Settings, suggest
from rowwise.settings.models import FAMILIES
from rowwise_tasks.errors import Fault
from rowwise_tasks.spec.job import OPTIMIZERS, Embedding, JobSpec, Model, Optimizer, Path
from rowwise_tasks.spec.parsing import UNREADABLE


def column_uses(spec: JobSpec) -> dict[Path, str]:
    """Each column that the spec reads, by the field that names it."""
    uses: dict[Path, str] = {("data", "label"): spec.data.label}
    uses |= {("data", "numeric", index): name for index, name in enumerate(spec.data.numeric)}
    uses |= {("embedding", "features", name): name for name in spec.embedding.features}
    uses |= {("embedding", "columns", i): name for i, name in enumerate(spec.embedding.columns)}
    return {path: name for path, name in uses.items() if name != UNREADABLE}


def argument_faults(entry: Model | Optimizer, kinds: Mapping[str, type[Settings]]) -> list[Fault]:
    if entry.type not in kinds:
        return [Fault(("type",), f"Unknown type {entry.type!r}. {suggest(entry.type, kinds)}")]
    return [Fault((field,), detail) for field, detail in kinds[entry.type].faults(entry.arguments)]


def consistency_faults(spec: JobSpec) -> Iterator[Fault]:
    yield from _column_faults(spec)
    yield from _validation_faults(spec)
    yield from (fault.under("embedding") for fault in _embedding_faults(spec.embedding))
    yield from (fault.under("model") for fault in argument_faults(spec.model, FAMILIES))
    for name, entry in spec.optimizers.items():
        yield from (fault.under("optimizer", name) for fault in argument_faults(entry, OPTIMIZERS))


def width_faults(spec: JobSpec) -> Iterator[Fault]:
    family, widths = FAMILIES.get(spec.model.type), spec.embedding.widths
    if family and family.needs_equal_widths and len(set(widths.values())) > 1:
        given = ", ".join(f"{name} has {width}" for name, width in widths.items())
        yield Fault(
            ("embedding", "tables"),
            f"A {spec.model.type} model multiplies its tables' rows, so they need one "
            f"embedding_dim, but {given}. Make them equal, or use the type 'mlp'.",
        )


def _column_faults(spec: JobSpec) -> Iterator[Fault]:
    seen = set()
    for path, column in column_uses(spec).items():
        # Headers match in any case, so these would be one column.
        name = column.strip().casefold()
        if name == spec.data.label.strip().casefold() and path != ("data", "label"):
            yield Fault(path, f"{column!r} is the label, and cannot be an input too. Remove it.")
        elif (path[0], column) in seen:
            yield Fault(path, f"{column!r} is listed twice. Remove one.")
        seen.add((path[0], column))


def _validation_faults(spec: JobSpec) -> Iterator[Fault]:
    if spec.data.validation is not None and spec.data.validation_fraction is not None:
        yield Fault(
            ("data", "validation_fraction"),
            "data.validation and data.validation_fraction exclude each other. Remove one.",
        )
    elif spec.data.validation_fraction == 0:
        for field in ("eval_every_steps", "early_stopping_patience"):
            if getattr(spec.training, field) is not None:
                yield Fault(
                    ("training", field),
                    f"{field} needs validation rows. Remove it, or raise data.validation_fraction.",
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
        # A misspelt table leaves the right one unused, which is no fault of its own.
        elif name not in used and used and used <= tables.keys():
            yield Fault(("tables", name), "No feature reads this table. Add one, or remove it.")
