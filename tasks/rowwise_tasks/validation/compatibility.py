"""Whether a spec's model and optimizers fit the weights and slots that another spec saved."""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from rowwise.families.registry import NoFamily, family_named
from rowwise.settings.faults import Fault
from rowwise.settings.layout import OptimizerLayout
from rowwise.settings.optimizers import OptimizerSettings
from rowwise_tasks.spec.fields import Path
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.spec.layout import layout_of
from rowwise_tasks.validation.consistency import argument_faults


def changes(old: Any, new: Any, path: Path = ()) -> Iterator[Path]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            yield from changes(old.get(key), new.get(key), (*path, key))
    elif old != new:
        yield path


def model_changes(saved: JobSpec, spec: JobSpec) -> list[Path]:
    """But for `embedding_l2`, which no weight depends on."""
    if saved.model.type != spec.model.type:  # Its arguments differ as a matter of course.
        return [("model", "type")]
    defaults = {}
    with suppress(NoFamily):  # Validation reports that.
        declared = dataclasses.fields(family_named(saved.model.type))
        given = {x.name: x.default for x in declared if x.default is not dataclasses.MISSING}
        defaults = to_jsonable_python(given)
    old, new = (defaults | each.model.arguments | {"embedding_l2": 0} for each in (saved, spec))
    return list(changes(old, new, ("model",)))


def ownership_faults(
    saved: JobSpec, layout: OptimizerLayout, what: str, mend: str
) -> Iterator[Fault]:
    before = layout_of(saved, layout.owners).owners
    if moved := [path for path, owner in layout.owners.items() if before[path] != owner]:
        yield Fault(
            ("optimizer",),
            f"{what} cannot give {', '.join(moved)} to another optimizer: the checkpoint "
            f"holds the slots and step counts of this layout. {mend}",
        )


def slot_faults(saved: JobSpec, spec: JobSpec, mend: str) -> Iterator[Fault]:
    for name, before in saved.optimizers.items():
        if spec.optimizers.get(name, before).type != before.type:
            detail = f"The checkpoint holds the slots of {before.type!r}. {mend}"
            yield Fault(("optimizer", name, "type"), detail)
    for name, old, new in kept_optimizers(saved, spec):
        for path in changes(old.slot_choices(), new.slot_choices(), ("optimizer", name)):
            detail = "It would add, remove or redefine a slot, and the checkpoint holds the present"
            yield Fault(path, f"{detail} ones. {mend}")


def kept_optimizers(
    saved: JobSpec, spec: JobSpec
) -> Iterator[tuple[str, OptimizerSettings, OptimizerSettings]]:
    """Those with the same name and type in both, and sound arguments."""
    for name, before in saved.optimizers.items():
        after = spec.optimizers.get(name)
        if after and after.type == before.type and not argument_faults(after):
            yield name, before.settings(), after.settings()
