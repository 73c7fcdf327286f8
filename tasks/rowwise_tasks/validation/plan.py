"""Checks a whole spec before anything is queued, and lists every fault."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from rowwise.encoding.bags import inputs_of, sequences_of
from rowwise.families.architecture import Architecture, TableShape
from rowwise.families.base import ModelFamily
from rowwise.families.mlp import Mlp
from rowwise.families.registry import family_named
from rowwise.settings.faults import Fault
from rowwise.settings.layout import OptimizerLayout
from rowwise.settings.optimizers import OptimizerSettings
from rowwise_tasks.data.sources import Sources
from rowwise_tasks.errors import Invalid
from rowwise_tasks.spec import layout, parsing
from rowwise_tasks.spec.defaults import with_defaults
from rowwise_tasks.spec.job import JobSpec, WarmStart
from rowwise_tasks.validation import accelerators, consistency, memory
from rowwise_tasks.validation.advice import advise
from rowwise_tasks.validation.labels import family_faults
from rowwise_tasks.validation.ownership import layout_faults
from rowwise_tasks.validation.roles import role_advice
from rowwise_tasks.validation.side_files import with_features
from rowwise_tasks.validation.survey import Survey, expanded, survey_of
from rowwise_tasks.validation.trees import tree_advice


@dataclass(frozen=True)
class Plan:
    """A valid spec, with the model, optimizer layout and memory estimate that follow from it."""

    spec: JobSpec
    architecture: Architecture
    """The model. Its tables' sizes are estimates: the trainer counts the ids, and checks again."""
    layout: OptimizerLayout
    memory_bytes: int
    """The estimated peak of main memory on one machine."""
    warnings: list[str]
    parent: WarmStart | None = None
    """The model that a warm start begins from. It is named by its job, because a model's name may
    move to another."""
    device_memory_bytes: int | None = None
    """The estimated memory on each GPU or TPU, once the plan has been checked against the live
    workers."""


class Draft(NamedTuple):
    """What is known of a spec's model before its optimizers are checked, in spite of any faults."""

    spec: JobSpec
    unreadable: list[Fault]
    """The faults of parsing."""
    faults: list[Fault]
    survey: Survey
    architecture: Architecture
    variables: dict[str, tuple[int, ...]]
    knows_variables: bool
    """False if a fault hides some of the variables, so that only the tables are listed."""


def draft_of(sources: Sources, document: Any, saved_rows: Mapping[str, int] | None = None) -> Draft:
    """Check a spec's data and model, and list its variables. `validate` has the arguments."""
    spec, unreadable = parsing.parse(document)
    spec = with_defaults(with_features(sources, spec))
    survey = survey_of(sources, spec, [fault.path for fault in unreadable])
    faults = [*survey.faults, *consistency.consistency_faults(spec)]
    family, knows_variables = _family(spec)
    if not any(fault.path[-1:] == ("embedding_dim",) for fault in unreadable):
        faults += consistency.width_faults(spec, family)

    faults += family_faults(spec, family)
    tables = {
        name: TableShape(max(survey.table_rows[name], (saved_rows or {}).get(name, 0)), width)
        for name, width in spec.embedding.widths.items()
    }
    features = {c: table for c, table in spec.table_of.items() if table in tables}
    inputs = inputs_of(features, spec.multi)
    numeric, roles = spec.data.numeric_widths, spec.data.roles
    sides = roles.sides(inputs, numeric) if roles else None
    if sides and not all(side.features for side in sides):  # That fault is listed already.
        sides = None
    knows_variables &= bool(sides) or not family.needs_sides
    named = sequences_of(spec.multi), numeric, spec.history, spec.sampling
    architecture = Architecture(
        family, spec.task, tables, inputs, sum(numeric.values()), sides, *named
    )
    try:
        variables = architecture.shapes()
    except ValueError as error:
        faults.append(Fault(("model",), str(error)))
        architecture, knows_variables = replace(architecture, family=Mlp()), False
        variables = architecture.shapes()
    knows_variables &= bool(inputs) and not any(_hides_variables(fault) for fault in unreadable)
    if not knows_variables:
        variables = {path: shape for path, shape in variables.items() if path.startswith("tables/")}
    return Draft(spec, unreadable, faults, survey, architecture, variables, knows_variables)


def validate(
    sources: Sources, document: Any, memory_limit: int, saved_rows: Mapping[str, int] | None = None
) -> Plan:
    """Check a spec against its files and the memory limit, and return its plan.

    Args:
        sources: Finds the files that the spec names.
        document: The spec, as unparsed JSON.
        memory_limit: The most bytes of main memory that the job may need.
        saved_rows: For a warm start, the number of rows in each table that the job starts from.

    Raises:
        Invalid: With every fault that was found.
    """
    spec, unreadable, faults, survey, architecture, variables, knows_variables = draft_of(
        sources, document, saved_rows
    )
    faults += layout_faults(spec, variables, knows_variables)
    faults += accelerators.placement_faults(spec, architecture)

    faults = [*unreadable, *parsing.unexplained(faults, unreadable)]
    # Slots count only once the layout is valid. The weights alone may already be too large.
    owned = _without_slots(architecture) if faults else layout.layout_of(spec, variables)
    needed = memory.job_bytes(spec, architecture, owned)
    needed += memory.tree_growing_bytes(spec, survey.train_rows)
    faults += memory.memory_faults(spec, architecture, needed, memory_limit)
    if faults:
        raise Invalid(list(dict.fromkeys(faults)))
    spec = expanded(sources, spec)
    advice = [
        *advise(spec, architecture, owned),
        *accelerators.placement_advice(spec, architecture),
    ]
    advice += [*role_advice(spec, architecture), *tree_advice(spec)]
    advice += memory.local_cluster_advice(spec, architecture, owned, memory_limit)
    warnings = [*survey.warnings, *advice]
    return Plan(spec, architecture, owned, needed, [str(warning) for warning in warnings])


def _family(spec: JobSpec) -> tuple[ModelFamily, bool]:
    """Build the model's family from its valid arguments, and say if its variables are certain."""
    try:
        kind = family_named(spec.model.type)
        wrong = {fault.path[0] for fault in kind.faults(spec.model.arguments)}
        family = kind(**{name: x for name, x in spec.model.arguments.items() if name not in wrong})
    except (ValueError, TypeError):  # Its fault is listed elsewhere.
        return Mlp(), False
    return family, not wrong & (family.arguments().keys() - ModelFamily().arguments().keys())


def _hides_variables(fault: Fault) -> bool:
    """Return whether a fault of parsing leaves it unknown which variables the model has."""
    return fault.path in (
        ("model",),
        ("model", "type"),
        ("data",),
        ("data", "numeric"),
        ("embedding", "tables"),
    ) or fault.path[:2] == ("embedding", "columns")


def _without_slots(architecture: Architecture) -> OptimizerLayout:
    return OptimizerLayout({"": OptimizerSettings(0.0)}, dict.fromkeys(architecture.shapes(), ""))
