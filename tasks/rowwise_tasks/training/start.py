"""Sets an attempt up: from the newest checkpoint that verifies, or else from step 0."""

import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from itertools import islice

import keras
import pyarrow as pa

from rowwise.models.catalog import Catalog
from rowwise.models.encoder import Encoder
from rowwise.models.initial import FirstWeights
from rowwise_tasks import backends, trained
from rowwise_tasks.config import Config
from rowwise_tasks.data import encoding, learning, splits
from rowwise_tasks.data.cache import Cache
from rowwise_tasks.data.cataloguing import Inheritance, catalog_of
from rowwise_tasks.data.notations import as_known
from rowwise_tasks.data.order import RowOrder
from rowwise_tasks.data.progress import Progress
from rowwise_tasks.data.sources import Sources
from rowwise_tasks.errors import Refusal
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.spec.layout import layout_of
from rowwise_tasks.store import checkpoints, jobs
from rowwise_tasks.store.blobs import DamagedBlob
from rowwise_tasks.store.deltas import VariableReader
from rowwise_tasks.store.manifest import Manifest, RunState, StepKind
from rowwise_tasks.training import site, warm_start
from rowwise_tasks.training.evaluation import HeldOut
from rowwise_tasks.training.journal import Journal
from rowwise_tasks.training.learner import AnyLearner
from rowwise_tasks.training.runtimes.active import runtime
from rowwise_tasks.training.schedule import rates_of

_SAMPLED_BATCHES = 100
_PUT_IT_BACK = (
    "which holds a position in its rows. Put the file back and restore this job, or submit a new "
    "one."
)


@dataclass(frozen=True)
class Start:
    spec: JobSpec
    encoder: Encoder
    catalog: Catalog
    """Empty if there is a checkpoint, and the figures do not need it."""
    learner: AnyLearner
    examples: encoding.Encoded
    validation: HeldOut
    test: HeldOut
    order: RowOrder
    state: RunState
    checkpoint: Manifest | None
    files: dict[str, str]
    made_with: dict[str, str]
    notes: list[str]
    """What reading the files passed over or guessed."""

    @property
    def total_steps(self) -> int:
        """It falls with each gradient that is dropped, if epochs end the job."""
        return self.spec.training.total_steps(self.state.steps_per_epoch, self.state.stale_count)


@contextmanager
def started(journal: Journal, config: Config, progress: Progress) -> Iterator[Start]:
    """Any processes that it starts end with the block."""
    with journal.held() as (session, job):
        spec, is_restore = JobSpec.model_validate(job.spec), job.kind == "restore"
        saved = [Manifest.load(row.manifest) for row in checkpoints.newest_first(session, job)]
        parent = Manifest.load(job.origin) if job.origin else None
    with site.opened(spec, config, partial(journal.note, "warning"), progress) as where:
        starter = _Starter(journal, where, saved[0].files if saved else {})
        start = starter.from_newest(saved)
        if start is None and is_restore:
            raise Refusal(
                "The checkpoint to restore is damaged. Restore an earlier one or, if the damage "
                "is in a full copy that they share, one with another base_iterations."
            )
        start = start or starter.afresh(parent)
        _announce(journal, start, starter.total_steps)
        yield start


class _Starter:
    def __init__(self, journal: Journal, where: site.Site, saved_files: dict[str, str]) -> None:
        self._journal, self._database, self._where = journal, journal.database, where
        spec, progress = self._spec, self._progress = where.spec, where.progress
        self._cache, sources = Cache(where.config.folder), Sources(self._database, where.config)
        self._files = splits.hashes(sources, spec, progress)
        splits.require_unchanged(self._files, saved_files, _PUT_IT_BACK)
        self._rows = splits.load(sources, self._cache, spec, self._files, progress)
        self._order = RowOrder(len(self._rows.train), spec.training.batch_size, spec.training.seed)
        self.total_steps = spec.training.total_steps(max(1, self._order.steps_per_epoch))

    def from_newest(self, saved: list[Manifest]) -> Start | None:
        for checkpoint in saved:
            try:
                return self._from(checkpoint)
            except DamagedBlob as error:
                step = checkpoint.state.iterations
                warning = f"The checkpoint of step {step} is passed over: {error}"
                self._journal.note("warning", warning)
            gc.collect()  # Or its tables would lie beside those of the next.
        return None

    def afresh(self, parent: Manifest | None) -> Start:
        """At step 0: from first weights, or from those of a warm start's parent."""
        spec, rows, progress, heritage = self._spec, self._rows, self._progress, None
        earlier = trained.encoder_of(self._database, parent) if parent else None
        encoder = learning.learn(spec, rows, progress, earlier)
        examples = encoding.encode(self._cache, spec, rows, encoder, progress)
        state = RunState(steps_per_epoch=self._order.steps_per_epoch)
        if parent and earlier:
            had = warm_start.parents_catalog(
                self._journal, self._where.config, parent, earlier, encoder
            )
            heritage = Inheritance.of(earlier, had, encoder)
            state.inherited_steps = warm_start.steps_of(parent)
        catalog = catalog_of(rows.train, examples.train, encoder, heritage, progress)
        architecture, biases = trained.architecture_of(spec, encoder), {}
        if spec.data.task == "retrieval" and (item := spec.data.item):
            biases = {encoder.features[item]: catalog.items[item].log_shares}
        first = FirstWeights(architecture, encoder.label, spec.training.seed, biases)
        start = self._start(encoder, catalog, examples, state, first)
        if parent and heritage:
            variables = start.learner.variables
            warm_start.inherit(variables, architecture, self._database, parent, heritage.moved)
        return start

    def _from(self, saved: Manifest) -> Start:
        encoder, catalog = trained.encoder_of(self._database, saved), Catalog()
        if self._spec.data.task == "retrieval":
            catalog = trained.catalog_of(self._database, saved)
        examples = encoding.encode(self._cache, self._spec, self._rows, encoder, self._progress)
        start = self._start(encoder, catalog, examples, saved.state.model_copy(deep=True), saved)
        read, variables = VariableReader(self._database, saved), start.learner.variables
        variables.load(read, warm_start.steps_of(saved), saved.state.optimizer_iterations)
        for name, part in variables.parts.items():
            if part.follows is not None:
                variables.changed[part.follows][part.rows][read.changed_rows(name)] = True
        return start

    def _start(
        self,
        encoder: Encoder,
        catalog: Catalog,
        examples: encoding.Encoded,
        state: RunState,
        source: FirstWeights | Manifest,
    ) -> Start:
        spec, architecture = self._spec, trained.architecture_of(self._spec, encoder)
        first, saved = (None, source) if isinstance(source, Manifest) else (source, None)
        model = architecture, encoder, catalog, self._where.devices
        validation = HeldOut(self._rows.validation, examples.validation, *model)
        test = HeldOut(self._rows.test, examples.test, *model)
        pa.default_memory_pool().release_unused()  # What preparing took, before the tables come.
        rates = rates_of(spec, self.total_steps, state.inherited_steps)
        layout = replace(layout_of(spec, architecture.shapes()), rates=rates)
        sample = islice(examples.train.shuffled(self._order, 0), _SAMPLED_BATCHES)
        learner = self._where.learner(
            architecture,
            layout,
            first,
            saved.step if saved else None,
            sample,
            examples.train.ids_a_bag,
        )
        made_with = _environment(learner.kind, self._where.description)
        return Start(
            spec,
            encoder,
            catalog,
            learner,
            examples,
            validation,
            test,
            self._order,
            state,
            saved,
            self._files,
            made_with,
            self._rows.notes,
        )


def _environment(kind: StepKind, devices: str) -> dict[str, str]:
    versions = {"keras": keras.__version__, runtime.name: runtime.version}
    if kind != "xla":
        versions["numba"] = metadata.version("numba")
    return {"runtime": runtime.name, **versions, "machine": platform.machine(), "devices": devices}


def _announce(journal: Journal, start: Start, total_steps: int) -> None:
    (train, validation, test), checkpoint = start.examples, start.checkpoint
    baselines = start.validation.baseline(), start.test.baseline()
    counts = f"{len(train):,} training and {len(validation):,} validation rows"
    counts += f", and {len(test):,} to test on" * bool(len(test))
    known = start.encoder.vocabularies
    sizes = ", ".join(f"{name} {len(ids):,}" for name, ids in known.items())
    warnings = [
        *start.notes,
        *encoding.unknown_id_warnings(start.examples),
        *encoding.spelling_warnings(start.encoder),
        *start.validation.warnings("validation"),
        *start.test.warnings("test"),
    ]
    for name, entry in start.spec.optimizers.items():
        if entry.schedule and entry.schedule.warmup_steps >= total_steps > 0:
            warnings.append(f"The job ends at step {total_steps}, within the warm-up of {name!r}.")
    with journal.held() as (session, job):
        checkpoints.rewind(session, job, checkpoint)
        job.total_iterations, job.preparation = start.total_steps, None
        unknown = {split: rows.unknown_ids for split, rows in start.examples._asdict().items()}
        shapes = trained.architecture_of(start.spec, start.encoder).shapes()
        notations = as_known(start.encoder.notations)
        job.tables = {"shapes": shapes, "unknown_ids": unknown, "notations": notations}
        job.baseline_metrics, job.test_baseline_metrics = baselines
        job.runtime, job.device = runtime.name, start.made_with["devices"]
        found = (
            f"{counts}. Known ids: {sizes}. Kind of step: {start.learner.kind}. "
            f"Runtime: {backends.NAMES[runtime.name]}. Devices: {job.device}."
        )
        jobs.note(session, job, "prepared", found)
        jobs.warn(session, job, warnings)
        if checkpoint:
            jobs.note(session, job, "resumed", f"Going on from step {start.state.iterations}.")
        if checkpoint and (changes := _changes(checkpoint, start)):
            is_asynchronous = start.spec.distribution.strategy == "parameter_server"
            effect = "Asynchronous runs differ" if is_asynchronous else "Last bits may differ"
            warning = f"Since the checkpoint, these have changed: {changes}. {effect}."
            jobs.note(session, job, "warning", warning)


def _changes(checkpoint: Manifest, start: Start) -> str:
    # A checkpoint that does not say was made by TensorFlow, on one CPU.
    then = {"runtime": "tensorflow", "devices": "1 × CPU"} | checkpoint.made_with
    then, now = then | {"step": checkpoint.step}, start.made_with | {"step": start.learner.kind}
    changed = [name for name in now if then.get(name, now[name]) != now[name]]
    return "; ".join(f"{name}, from {then[name]} to {now[name]}" for name in changed)
