"""What a restore may change: whatever still fits the saved state, and would take effect."""

import copy
from collections.abc import Iterator
from typing import Any

import json_merge_patch

from rowwise.settings.faults import Fault
from rowwise_tasks.data.sources import Sources
from rowwise_tasks.errors import Invalid
from rowwise_tasks.spec import parsing
from rowwise_tasks.spec.defaults import with_defaults
from rowwise_tasks.spec.fields import Path
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store.manifest import RunState
from rowwise_tasks.validation import compatibility
from rowwise_tasks.validation.plan import Plan, validate

_FIXED: dict[Path, str] = {
    ("data",): "the checkpoint holds vocabularies and a position in these rows",
    ("embedding",): "the checkpoint's tables have these features and shapes",
    ("model",): "the checkpoint's weights belong to this model",
    ("training", "batch_size"): "the position in the data is counted in batches of this size",
    ("training", "seed"): "it decides the order of the rows, so some would be seen twice",
    ("training", "threads"): "it changes a result's last bits",
    ("warm_start",): "the checkpoint has its own weights",
}
_FREE = ("embedding", "placement"), ("embedding", "tpu")
_OR_NEW = "Remove this override, or submit a new job."


def validate_restore(
    sources: Sources, stored: dict[str, Any], patch: dict[str, Any], state: RunState, limit: int
) -> Plan:
    """The plan of a job that goes on from `state`. Faults point into the patched spec."""
    document = json_merge_patch.merge(copy.deepcopy(stored), patch)
    saved, spec = JobSpec.model_validate(stored), with_defaults(parsing.parse(document)[0])
    fixed = list(_fixed_faults(saved, spec))
    misfits = [
        *fixed,
        *compatibility.slot_faults(saved, spec, _OR_NEW),
        *_idle_accumulators(saved, spec),
    ]
    misfits += length_faults(spec, state)
    try:
        plan = validate(sources, document, limit)
    except Invalid as error:
        raise Invalid([*error.faults, *parsing.unexplained(misfits, error.faults)]) from None
    if not fixed:  # Otherwise the variables themselves may be others.
        misfits += compatibility.ownership_faults(saved, plan.layout, "A restore", _OR_NEW)
    if misfits:
        raise Invalid(misfits)
    plan.warnings.extend(map(str, _nothing_left(plan.spec, state)))
    return plan


def _fixed_faults(saved: JobSpec, spec: JobSpec) -> Iterator[Fault]:
    before, after = (each.model_dump(exclude={"model"}) for each in (saved, spec))
    for path in sorted(
        [*compatibility.changes(before, after), *compatibility.model_changes(saved, spec)]
    ):
        reason = _FIXED.get(path[:1]) or _FIXED.get(path[:2])
        if reason and path[:2] not in _FREE:
            yield Fault(path, f"A restore cannot change this: {reason}. {_OR_NEW}")


def _idle_accumulators(saved: JobSpec, spec: JobSpec) -> Iterator[Fault]:
    for name, old, new in compatibility.kept_optimizers(saved, spec):
        for field, *_ in compatibility.changes(old.arguments(), new.arguments()):
            if str(field).startswith("initial_accumulator"):
                detail = "It would have no effect, as the accumulators come from the checkpoint."
                yield Fault(("optimizer", name, field), f"{detail} {_OR_NEW}")


def length_faults(spec: JobSpec, state: RunState) -> Iterator[Fault]:
    training, done = spec.training, state.iterations
    needed = {"max_steps": done, "epochs": -(-state.batches // state.steps_per_epoch)}
    for field, least in needed.items():
        if (given := getattr(training, field)) is not None and given < least:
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
    elif spec.training.total_steps(state.steps_per_epoch, state.stale_count) == state.iterations:
        yield Fault(
            ("training",),
            "The checkpoint is at the last step, so the job will take no more. Raise epochs, "
            "and max_steps if it is set.",
        )
