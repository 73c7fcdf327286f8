"""What a restore may change: whatever still fits the saved state, and would take effect."""

import copy
from collections.abc import Iterator
from typing import Any

import json_merge_patch
from pydantic_core import to_jsonable_python

from rowwise.settings.optimizers import OptimizerSettings
from rowwise_tasks.errors import Fault, Invalid
from rowwise_tasks.spec.job import JobSpec, Path
from rowwise_tasks.spec.layout import layout_of
from rowwise_tasks.spec.validation import Plan, validate
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.manifest import RunState

_FIXED: dict[Path, str] = {
    ("data",): "the checkpoint holds vocabularies and a position in these rows",
    ("embedding",): "the checkpoint's tables have these features and shapes",
    ("model",): "the checkpoint's weights belong to this model",
    ("training", "batch_size"): "the position in the data is counted in batches of this size",
    ("training", "seed"): "it decides the order of the rows, so some would be seen twice",
    ("training", "threads"): "it changes a result's last bits",
}
_FREE: tuple[Path, ...] = (("model", "embedding_l2"),)
_OR_NEW = "Remove this override, or submit a new job."


def validate_restore(
    database: Database, stored: dict[str, Any], patch: dict[str, Any], state: RunState, limit: int
) -> Plan:
    """The plan of a job that goes on from `state`. Faults point into the patched spec."""
    plan = validate(database, json_merge_patch.merge(copy.deepcopy(stored), patch), limit)
    saved = JobSpec.model_validate(stored)
    faults = list(_fixed_faults(saved, plan.spec)) or list(_optimizer_faults(saved, plan))
    if faults := [*faults, *_length_faults(plan.spec, state)]:
        raise Invalid(faults)
    plan.warnings.extend(map(str, _nothing_left(plan.spec, state)))
    return plan


def _fixed_faults(saved: JobSpec, spec: JobSpec) -> Iterator[Fault]:
    def resolved(spec: JobSpec) -> dict[str, Any]:
        document = spec.model_dump(mode="json")
        document["model"] |= to_jsonable_python(spec.model.family().arguments())
        return document

    changes = list(_changes(resolved(saved), resolved(spec)))
    if ("model", "type") in changes:  # Its arguments differ as a matter of course.
        changes = [path for path in changes if path[0] != "model" or path[1] == "type"]
    for path in changes:
        reason = _FIXED.get(path[:1]) or _FIXED.get(path[:2])
        if reason and path not in _FREE:
            yield Fault(path, f"A restore cannot change this: {reason}. {_OR_NEW}")


def _changes(old: Any, new: Any, path: Path = ()) -> Iterator[Path]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            yield from _changes(old.get(key), new.get(key), (*path, key))
    elif old != new:
        yield path


def _optimizer_faults(saved: JobSpec, plan: Plan) -> Iterator[Fault]:
    before, after = layout_of(saved, plan.layout.owners), plan.layout
    if moved := [path for path, owner in after.owners.items() if before.owners[path] != owner]:
        yield Fault(
            ("optimizer",),
            f"A restore cannot give {', '.join(moved)} to another optimizer: the checkpoint "
            f"holds the slots and step counts of this layout. {_OR_NEW}",
        )
        return
    for name, settings in after.optimizers.items():
        old = before.optimizers[name]
        if type(old) is not type(settings):
            yield Fault(
                ("optimizer", name, "type"),
                f"The checkpoint holds the slots of {saved.optimizers[name].type!r}. {_OR_NEW}",
            )
            continue
        for field in _changes(old.arguments(), settings.arguments()):
            if reason := _bound_to_slots(old, settings, str(field[0])):
                yield Fault(("optimizer", name, *field), f"{reason} {_OR_NEW}")


def _bound_to_slots(old: OptimizerSettings, new: OptimizerSettings, field: str) -> str | None:
    if field.startswith("initial_accumulator"):
        return "It would have no effect, as the accumulators come from the checkpoint."
    if old.slot_choices().get(field) != new.slot_choices().get(field):
        return "It would add or remove a slot, and the checkpoint holds the present ones."
    return None


def _length_faults(spec: JobSpec, state: RunState) -> Iterator[Fault]:
    training, done = spec.training, state.iterations
    needed = {"max_steps": done, "epochs": -(-done // state.steps_per_epoch)}
    for field, least in needed.items():
        if (getattr(training, field) or least) < least:
            yield Fault(
                ("training", field),
                f"{field} is a total, and the checkpoint is already at step {done}. Set it to "
                f"{least} or more, or restore an earlier checkpoint.",
            )


def _nothing_left(spec: JobSpec, state: RunState) -> Iterator[Fault]:
    patience = spec.training.early_stopping_patience
    if patience and state.evaluations_without_gain >= patience:
        yield Fault(
            ("training", "early_stopping_patience"),
            "The checkpoint has used it up, so the job will take no step. Raise it, or set it "
            "to null.",
        )
    elif spec.training.total_steps(state.steps_per_epoch) == state.iterations:
        yield Fault(
            ("training",),
            "The checkpoint is at the last step, so the job will take no more. Raise epochs, "
            "and max_steps if it is set.",
        )
