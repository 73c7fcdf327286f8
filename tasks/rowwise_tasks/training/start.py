"""Sets an attempt up: from the newest checkpoint that verifies, or else from step 0."""

import gc
import platform
from dataclasses import dataclass, replace
from functools import partial

import keras
import numba
import pyarrow as pa
import tensorflow as tf

from rowwise.models.encoder import Encoder
from rowwise.models.initial import initial_value
from rowwise_tasks.config import Config
from rowwise_tasks.data import encoding, learning, splits
from rowwise_tasks.data.cache import Cache
from rowwise_tasks.data.order import RowOrder
from rowwise_tasks.data.progress import Progress
from rowwise_tasks.data.sources import Sources
from rowwise_tasks.errors import Refusal
from rowwise_tasks.spec import memory
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.spec.layout import layout_of
from rowwise_tasks.store import checkpoints, jobs
from rowwise_tasks.store.blobs import DamagedBlob
from rowwise_tasks.store.deltas import VariableReader
from rowwise_tasks.store.manifest import Manifest, RunState, StepKind
from rowwise_tasks.store.packs import PackReader
from rowwise_tasks.trained import architecture_of
from rowwise_tasks.training import devices
from rowwise_tasks.training.evaluation import baseline
from rowwise_tasks.training.journal import Journal
from rowwise_tasks.training.learner import Learner, allows_kernels, fastest_step
from rowwise_tasks.training.schedule import rates_of


@dataclass(frozen=True)
class Start:
    spec: JobSpec
    encoder: Encoder
    learner: Learner
    examples: encoding.Encoded
    order: RowOrder
    state: RunState
    checkpoint: Manifest | None
    files: dict[str, str]


def environment(kind: StepKind) -> dict[str, str]:
    libraries = (keras, tf) if kind == "xla" else (keras, tf, numba)
    return {each.__name__: each.__version__ for each in libraries} | {"machine": platform.machine()}


def start(journal: Journal, config: Config, progress: Progress) -> Start:
    with journal.held() as (session, job):
        spec, is_restore = JobSpec.model_validate(job.spec), job.parent_id is not None
        saved = [Manifest.load(row.manifest) for row in checkpoints.newest_first(session, job)]
    devices.require(spec.accelerator)
    cache, sources = Cache(config.folder), Sources(journal.database, config)
    files = splits.hashes(sources, spec, progress)
    for name, sha256 in saved[0].files.items() if saved else ():
        if files[name] != sha256:
            raise Refusal(
                f"{name} has changed since the checkpoint, which holds a position in its rows. "
                "Put the file back and restore this job, or submit a new one."
            )
    rows = splits.load(sources, cache, spec, files, progress)
    order = RowOrder(len(rows.train), spec.training.batch_size, spec.training.seed)
    total_steps = spec.training.total_steps(max(1, order.steps_per_epoch))

    def learner_of(encoder: Encoder, saved: Manifest | None) -> Learner:
        pa.default_memory_pool().release_unused()  # What preparing took, before the tables come.
        return _learner(spec, encoder, config.memory_limit, saved, total_steps)

    checkpoint = None
    for candidate in saved:
        try:
            encoder = Encoder.from_arrays(PackReader(journal.database, candidate.encoder))
            examples = encoding.encode(cache, spec, rows, encoder, progress)
            learner = _loaded(learner_of(encoder, candidate), journal, candidate)
            checkpoint = candidate
            break
        except DamagedBlob as error:
            step = candidate.state.iterations
            journal.note("warning", f"The checkpoint of step {step} is passed over: {error}")
        gc.collect()  # Or its tables would lie beside those of the next.
    else:
        if is_restore:
            raise Refusal(
                "The checkpoint to restore is damaged. Restore an earlier one or, if the damage "
                "is in a full copy that they share, one with another base_iterations."
            )
        encoder = learning.learn(spec, rows, progress)
        examples = encoding.encode(cache, spec, rows, encoder, progress)
        learner = learner_of(encoder, None)

    fresh = RunState(steps_per_epoch=order.steps_per_epoch)
    state = checkpoint.state.model_copy(deep=True) if checkpoint else fresh
    begun = Start(spec, encoder, learner, examples, order, state, checkpoint, files)
    _announce(journal, begun, total_steps)
    return begun


def _announce(journal: Journal, start: Start, total_steps: int) -> None:
    (train, validation, test), checkpoint = start.examples, start.checkpoint
    task, label = start.spec.data.task, start.encoder.label
    baselines = [baseline(examples, task, label) for examples in (validation, test)]
    counts = f"{len(train):,} training and {len(validation):,} validation rows"
    counts += f", and {len(test):,} to test on" * bool(len(test))
    known = start.encoder.vocabularies
    sizes = ", ".join(f"{name} {len(ids):,}" for name, ids in known.items())
    warnings = [
        *encoding.unknown_id_warnings(start.examples),
        *encoding.spelling_warnings(start.encoder),
    ]
    for name, entry in start.spec.optimizers.items():
        if entry.schedule and entry.schedule.warmup_steps >= total_steps:
            warnings.append(f"The job ends at step {total_steps}, within the warm-up of {name!r}.")
    with journal.held() as (session, job):
        checkpoints.rewind(session, job, checkpoint)
        job.total_iterations, job.preparation = total_steps, None
        job.baseline_metrics, job.test_baseline_metrics = baselines
        found = f"{counts}. Known ids: {sizes}. Kind of step: {start.learner.kind}."
        jobs.note(session, job, "prepared", found)
        for warning in warnings:
            jobs.note(session, job, "warning", warning)
        if checkpoint:
            jobs.note(session, job, "resumed", f"Going on from step {start.state.iterations}.")
        if checkpoint and checkpoint.made_with != (here := environment(checkpoint.step)):
            change = f"made with {checkpoint.made_with}, and this worker has {here}"
            jobs.note(
                session, job, "warning", f"The checkpoint was {change}. Last bits may differ."
            )


def _loaded(learner: Learner, journal: Journal, saved: Manifest) -> Learner:
    read, state = VariableReader(journal.database, saved), saved.state
    learner.variables.load(read, state.iterations, state.optimizer_iterations)
    for name, part in learner.variables.parts.items():
        if part.follows is not None:
            learner.variables.changed[part.follows][part.rows][read.changed_rows(name)] = True
    return learner


def _learner(
    spec: JobSpec, encoder: Encoder, memory_limit: int, saved: Manifest | None, total_steps: int
) -> Learner:
    architecture = architecture_of(spec, encoder)
    layout = replace(layout_of(spec, architecture.shapes()), rates=rates_of(spec, total_steps))
    needed = memory.memory_bytes(architecture, layout, spec.training.batch_size)
    for fault in memory.memory_faults(architecture, needed, memory_limit):
        raise Refusal(fault.detail)
    on_host = spec.accelerator == "cpu"
    kind = saved.step if saved else fastest_step(architecture, layout, spec.training.batch_size)
    if not on_host or not allows_kernels(architecture, layout):  # An override may have done this.
        kind = "xla"
    first_weights = partial(initial_value, architecture, encoder.label, spec.training.seed)
    return Learner(architecture, layout, None if saved else first_weights, kind, on_host)
