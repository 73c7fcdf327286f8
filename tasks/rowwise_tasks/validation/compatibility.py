"""Checks that a spec fits the weights and slots that another spec saved.

Restores and warm starts share these checks.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from rowwise.families.registry import NoFamily, family_named
from rowwise.settings.faults import Fault
from rowwise.settings.layout import FROZEN, OptimizerLayout
from rowwise.settings.optimizers import OptimizerSettings
from rowwise_tasks.errors import Invalid
from rowwise_tasks.spec.fields import Path
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.spec.layout import layout_of
from rowwise_tasks.validation.consistency import argument_faults
from rowwise_tasks.validation.plan import Plan

FREE_ARGUMENTS = "embedding_l2", "dropout"
"""The model's arguments that may change, as no weight's shape or meaning depends on them."""


def compatible_plan(
    make_plan: Callable[[], Plan],
    saved: JobSpec,
    spec: JobSpec,
    *,
    forbidden: Sequence[Fault],
    others: Iterable[Fault] = (),
    merge: Callable[[list[Fault], list[Fault]], list[Fault]],
    action: str,
    remedy: str,
) -> Plan:
    """Validate a spec that continues from a checkpoint, and check that it fits that checkpoint.

    Args:
        make_plan: Validates the new spec on its own.
        saved: The spec under which the checkpoint was saved.
        spec: The new spec, parsed and with its defaults.
        forbidden: The changes to the data, the tables or the model that the caller refuses.
        others: Any further misfits, which leave the model's variables as they were.
        merge: Makes one list of the faults from `make_plan` and the misfits, if `make_plan` fails.
        action: What messages call the request, such as "A restore".
        remedy: The sentence that ends a message, and says what to do.

    Raises:
        Invalid: If the spec has faults of its own, or does not fit the checkpoint.
    """
    misfits = [*forbidden, *_slot_faults(saved, spec, remedy), *others]
    try:
        plan = make_plan()
    except Invalid as error:
        raise Invalid(merge(error.faults, misfits)) from None
    if not forbidden:  # Otherwise the two specs may not even have the same variables.
        misfits += _ownership_faults(saved, plan.layout, action, remedy)
    if misfits:
        raise Invalid(misfits)
    return plan


def changes(old: Any, new: Any, path: Path = ()) -> Iterator[Path]:
    """Yield the path of each value that differs between two nested dicts."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            yield from changes(old.get(key), new.get(key), (*path, key))
    elif old != new:
        yield path


def model_changes(saved: JobSpec, spec: JobSpec) -> list[Path]:
    """Return the paths at which two specs' models differ, apart from `FREE_ARGUMENTS`."""
    if saved.model.type != spec.model.type:  # Its arguments differ as a matter of course.
        return [("model", "type")]
    defaults = {}
    with suppress(NoFamily):  # Validation reports that.
        declared = dataclasses.fields(family_named(saved.model.type))
        given = {x.name: x.default for x in declared if x.default is not dataclasses.MISSING}
        defaults = to_jsonable_python(given)
    old, new = (
        defaults | each.model.arguments | dict.fromkeys(FREE_ARGUMENTS, 0) for each in (saved, spec)
    )
    return list(changes(old, new, ("model",)))


def _ownership_faults(
    saved: JobSpec, layout: OptimizerLayout, action: str, remedy: str
) -> Iterator[Fault]:
    before = layout_of(saved, layout.owners).owners
    if moved := [
        path
        for path, owner in layout.owners.items()
        if before[path] != owner and FROZEN not in (before[path], owner)
    ]:
        yield Fault(
            ("optimizer",),
            f"{action} cannot give {', '.join(moved)} to another optimizer: the checkpoint "
            f"holds the slots and step counts of the old layout. {remedy}",
        )


def _slot_faults(saved: JobSpec, spec: JobSpec, remedy: str) -> Iterator[Fault]:
    for name, before in saved.optimizers.items():
        if spec.optimizers.get(name, before).type != before.type:
            detail = (
                f"The type of the optimizer {name!r} cannot change: the checkpoint holds the "
                f"slots of {before.type!r}. {remedy}"
            )
            yield Fault(("optimizer", name, "type"), detail)
    for name, old, new in kept_optimizers(saved, spec):
        for path in changes(old.slot_choices(), new.slot_choices(), ("optimizer", name)):
            yield Fault(
                path,
                f"Changing {path[-1]} would add, remove or redefine a slot of the optimizer "
                f"{name!r}, and the checkpoint holds the present ones. {remedy}",
            )


def kept_optimizers(
    saved: JobSpec, spec: JobSpec
) -> Iterator[tuple[str, OptimizerSettings, OptimizerSettings]]:
    """Yield the name and the old and new settings of each optimizer that keeps its type.

    One whose new arguments are invalid is left out.
    """
    for name, before in saved.optimizers.items():
        after = spec.optimizers.get(name)
        if after and after.type == before.type and not argument_faults(after):
            yield name, before.settings(), after.settings()
