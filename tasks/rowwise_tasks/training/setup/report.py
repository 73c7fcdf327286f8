"""Records what an attempt found while it set up, as the job's fields, events and warnings."""

import platform
from importlib import metadata

import keras

from rowwise_tasks.data import encoding
from rowwise_tasks.data.notations import as_known
from rowwise_tasks.errors import Refusal
from rowwise_tasks.jobs import trained
from rowwise_tasks.store import checkpoints, jobs
from rowwise_tasks.store.manifest import Manifest, StepKind
from rowwise_tasks.training.journal import Journal
from rowwise_tasks.training.runtime_api.active import runtime
from rowwise_tasks.training.start import Start
from rowwise_tasks.validation.advice import warmup_advice
from rowwise_tasks.worker import backends


def made_with(kind: StepKind, devices: str) -> dict[str, str]:
    """Return the versions and hardware on which a result's last bits depend."""
    versions = {"keras": keras.__version__, runtime.name: runtime.version}
    if kind != "xla":
        versions["numba"] = metadata.version("numba")
    return {"runtime": runtime.name, **versions, "machine": platform.machine(), "devices": devices}


def report_start(journal: Journal, start: Start, total_steps: int) -> None:
    """Rewind the job to its checkpoint, and store its sizes, baselines and warnings.

    What takes a pass over the rows or the vocabularies is left to the first attempt that gets here.
    """
    with journal.held() as (_, job):
        is_first, baselines = not job.tables, (job.baseline_metrics, job.test_baseline_metrics)
    (train, validation, test), checkpoint = start.examples, start.checkpoint
    windows = " windows" * start.spec.model.kind.is_sequential
    counts = f"{len(train):,} training{windows} and {len(validation):,} validation rows"
    counts += f", and {len(test):,} to test on" * bool(len(test))
    known = start.encoder.vocabularies
    sizes = ", ".join(f"{name} {len(ids):,}" for name, ids in known.items())
    warnings = [*start.notes, *encoding.encoding_warnings(start.examples)]
    if is_first:
        baselines = start.validation.baseline(), start.test.baseline()
        warnings += encoding.spelling_warnings(start.encoder)
        warnings += start.validation.warnings("validation", baselines[0])
        warnings += start.test.warnings("test", baselines[1])
        if len(validation) and (monitor := start.spec.monitor.name) not in baselines[0]:
            raise Refusal(
                f"training.monitor is {monitor!r}, but no {start.spec.data.group_column!r} has "
                f"both classes among the validation rows. Monitor another metric, or hold out more "
                f"rows."
            )
    if start.state.calibration and not len(validation) and start.total_steps:
        warnings.append(
            "The model keeps its parent's calibration, as it has no validation rows to fit a new "
            "one."
        )
    warnings += map(str, warmup_advice(start.spec, total_steps))
    with journal.held() as (session, job):
        checkpoints.rewind(session, job, checkpoint)
        job.total_iterations, job.preparation = start.total_steps, None
        unknown = {split: rows.unknown_ids for split, rows in start.examples._asdict().items()}
        shapes = trained.architecture_of(start.spec, start.encoder).shapes()
        notations = as_known(start.encoder.notations)
        job.tables = {"shapes": shapes, "unknown_ids": unknown, "notations": notations}
        job.baseline_metrics, job.test_baseline_metrics = baselines
        job.runtime, job.device = runtime.name, start.made_with["devices"]
        summary = (
            f"{counts}. Known ids: {sizes}. Kind of step: {start.learner.kind}. "
            f"Runtime: {backends.NAMES[runtime.name]}. Devices: {job.device}."
        )
        jobs.add_event(session, job, "prepared", summary)
        jobs.warn(session, job, warnings)
        if checkpoint:
            jobs.add_event(session, job, "resumed", f"Resuming from step {start.state.iterations}.")
        if checkpoint and (changes := _changes(checkpoint, start)):
            is_asynchronous = start.spec.distribution.strategy == "parameter_server"
            effect = "Asynchronous runs differ" if is_asynchronous else "Last bits may differ"
            warning = f"Since the checkpoint, these have changed: {changes}. {effect}."
            jobs.add_event(session, job, "warning", warning)


def _changes(checkpoint: Manifest, start: Start) -> str:
    """Describe what differs between the checkpoint's runtime and this attempt's, if anything."""
    # A checkpoint that does not say was made by TensorFlow, on one CPU.
    then = {"runtime": "tensorflow", "devices": "1 × CPU"} | checkpoint.made_with
    then, now = then | {"step": checkpoint.step}, start.made_with | {"step": start.learner.kind}
    changed = [name for name in now if then.get(name, now[name]) != now[name]]
    return "; ".join(f"{name}, from {then[name]} to {now[name]}" for name in changed)
