"""Validates a restore, which may change whatever fits the saved state and would take effect."""

import copy
from collections.abc import Iterator
from typing import Any

import json_merge_patch

from rowwise.settings.faults import Fault
from rowwise_tasks.data.sources import Sources
from rowwise_tasks.spec import parsing
from rowwise_tasks.spec.defaults import with_defaults
from rowwise_tasks.spec.fields import Path
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store.manifest import RunState
from rowwise_tasks.validation import compatibility
from rowwise_tasks.validation.plan import Plan, validate

# The fields that a restore cannot change, and why. `_FREE` lists the exceptions within them.
_FIXED: dict[Path, str] = {
    ("data",): "the checkpoint holds vocabularies and a position in these rows",
    ("embedding",): "the checkpoint's tables have these features and shapes",
    ("model",): "the checkpoint's weights belong to this model",
    ("trees",): "trees are grown before a job's first step",
    ("training", "batch_size"): "the position in the data is counted in batches of this size",
    ("training", "seed"): "it decides the order of the rows, so some would be seen twice",
    ("training", "monitor"): "the best checkpoint so far was chosen by it",
    ("training", "calibration"): "the best metrics so far were measured under it",
    ("training", "top_k"): "the best metrics so far were measured at it",
    ("training", "threads"): "it changes a result's last bits",
    ("warm_start",): "the checkpoint has its own weights",
}
_FREE = ("embedding", "placement"), ("embedding", "tpu")
FIXED_PLACES = {
    "fixed": [
        *_FIXED,
        *(("optimizer", "*", field) for field in ("type", "variables", "initial_accumulator*")),
    ],
    "free": [*_FREE, *(("model", name) for name in compatibility.FREE_ARGUMENTS)],
}
"""For editors: the paths that no restore may change, and the exceptions within them. A `*` at the
end of a key stands for any text."""
_REMEDY = "Remove this override, or submit a new job."


def validate_restore(
    sources: Sources, stored: dict[str, Any], patch: dict[str, Any], state: RunState, limit: int
) -> Plan:
    """Return the plan of a job that continues from a checkpoint with some overrides.

    Args:
        sources: Finds the files that the spec names.
        stored: The spec under which the checkpoint was saved.
        patch: The overrides, as a JSON merge patch on that spec.
        state: How far the job had come at the checkpoint.
        limit: The most bytes of main memory that the job may need.

    Raises:
        Invalid: With faults that point into the patched spec.
    """
    document = json_merge_patch.merge(copy.deepcopy(stored), patch)
    saved, spec = JobSpec.model_validate(stored), with_defaults(parsing.parse(document)[0])
    plan = compatibility.compatible_plan(
        lambda: validate(sources, document, limit),
        saved,
        spec,
        forbidden=list(_fixed_faults(saved, spec)),
        others=[*_idle_accumulators(saved, spec), *length_faults(spec, state)],
        merge=lambda faults, misfits: [*faults, *parsing.unexplained(misfits, faults)],
        action="A restore",
        remedy=_REMEDY,
    )
    plan.warnings.extend(map(str, _nothing_left(plan.spec, state)))
    return plan


def _fixed_faults(saved: JobSpec, spec: JobSpec) -> Iterator[Fault]:
    before, after = (each.model_dump(exclude={"model"}) for each in (saved, spec))
    for path in sorted(
        [*compatibility.changes(before, after), *compatibility.model_changes(saved, spec)]
    ):
        reason = _FIXED.get(path[:1]) or _FIXED.get(path[:2])
        if reason and path[:2] not in _FREE:
            field = ".".join(map(str, path))
            yield Fault(path, f"A restore cannot change {field}: {reason}. {_REMEDY}")


def _idle_accumulators(saved: JobSpec, spec: JobSpec) -> Iterator[Fault]:
    """Yield a fault for each changed initial accumulator, which the saved slots would replace."""
    for name, old, new in compatibility.kept_optimizers(saved, spec):
        for field, *_ in compatibility.changes(old.arguments(), new.arguments()):
            if str(field).startswith("initial_accumulator"):
                detail = (
                    f"{field} would have no effect, as the accumulators come from the checkpoint."
                )
                yield Fault(("optimizer", name, field), f"{detail} {_REMEDY}")


def length_faults(spec: JobSpec, state: RunState) -> Iterator[Fault]:
    """Yield a fault if `max_steps` or `epochs` is less than the checkpoint has already done."""
    training, done = spec.training, state.iterations
    needed = {"max_steps": done, "epochs": -(-state.batches // state.steps_per_epoch)}
    for field, least in needed.items():
        if (given := getattr(training, field)) is not None and given < least:
            yield Fault(
                ("training", field),
                f"{field} is a total, and the checkpoint is already at step {done}. Set it to "
                f"{least} or more, or restore an earlier checkpoint.",
            )


def steps_left(spec: JobSpec, state: RunState) -> int:
    """Return the most steps that a restored job would take."""
    total = spec.training.total_steps(state.steps_per_epoch, state.stale_count)
    return 0 if any(_nothing_left(spec, state)) else total - state.iterations


def _nothing_left(spec: JobSpec, state: RunState) -> Iterator[Fault]:
    """Yield a warning if the restored job would end without taking a step."""
    patience = spec.training.early_stopping_patience
    if patience and state.evaluations_without_gain >= patience:
        yield Fault(
            ("training", "early_stopping_patience"),
            "The checkpoint has used up early_stopping_patience, so the job will take no step. "
            "Raise it, or set it to null.",
        )
    elif spec.training.total_steps(state.steps_per_epoch, state.stale_count) == state.iterations:
        yield Fault(
            ("training",),
            "The checkpoint is at the last step, so the job will take no more. Raise epochs, "
            "and max_steps if it is set.",
        )
