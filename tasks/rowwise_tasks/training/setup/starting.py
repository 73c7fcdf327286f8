"""Sets an attempt up: from the newest checkpoint that verifies, or else from step 0."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import islice

import numpy as np
import pyarrow as pa

from rowwise.encoding.encoder import Encoder
from rowwise.families.architecture import Architecture
from rowwise.families.initial_weights import InitialWeights
from rowwise.inference.catalog import Catalog
from rowwise_tasks.config import Config
from rowwise_tasks.data import encoding
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.data.cataloguing import Inheritance, catalog_of
from rowwise_tasks.data.encoded_columns import counts_of
from rowwise_tasks.data.negatives import ItemSampler
from rowwise_tasks.data.order import RowOrder
from rowwise_tasks.data.progress import Progress
from rowwise_tasks.errors import Refusal
from rowwise_tasks.jobs import trained
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.spec.layout import layout_of
from rowwise_tasks.store import checkpoints
from rowwise_tasks.store.blobs import DamagedBlob
from rowwise_tasks.store.manifest import Manifest, RunState
from rowwise_tasks.training import placement
from rowwise_tasks.training.checkpointing import warm_start
from rowwise_tasks.training.checkpointing.loading import load_checkpoint, steps_of
from rowwise_tasks.training.evaluation import blending
from rowwise_tasks.training.evaluation.held_out import HeldOut
from rowwise_tasks.training.journal import Journal
from rowwise_tasks.training.model.schedule import rates_of
from rowwise_tasks.training.setup import report
from rowwise_tasks.training.setup.fit_trees import fit_trees, inherited_trees, validation_digest
from rowwise_tasks.training.setup.job_data import JobData
from rowwise_tasks.training.setup.pretrained_weights import PretrainedWeights
from rowwise_tasks.training.start import Start

_SAMPLED_BATCHES = 100


@contextmanager
def started(journal: Journal, config: Config, progress: Progress) -> Iterator[Start]:
    """Open the job's devices, prepare its data and model, and yield its `Start`.

    Any processes that it starts end with the block.
    """
    with journal.held() as (session, job):
        spec, is_restore = JobSpec.model_validate(job.spec), job.kind == "restore"
        saved = [Manifest.load(row.manifest) for row in checkpoints.newest_first(session, job)]
        parent = Manifest.load(job.origin) if job.origin else None
    with placement.opened(spec, config, partial(journal.add_event, "warning"), progress) as place:
        data = JobData(spec, journal.database, config, progress, saved[0].files if saved else {})
        starter = _Starter(journal, place, data)
        start = starter.from_newest(saved)
        if start is None and is_restore:
            raise Refusal(
                "The checkpoint to restore is damaged. Restore an earlier one or, if the damage "
                "is in a full copy that they share, one with another base_iterations."
            )
        start = start or starter.from_scratch(parent)
        report.report_start(journal, start, start.planned_steps)
        yield start


class _Starter:
    """Builds a `Start` on the job's devices, from a checkpoint or from initial weights."""

    def __init__(self, journal: Journal, place: placement.Placement, data: JobData) -> None:
        self._journal, self._database = journal, journal.database
        self._place, self._data = place, data
        self._spec, self._progress = place.spec, place.progress

    def from_newest(self, saved: list[Manifest]) -> Start | None:
        """Start from the newest checkpoint that is not damaged, or return None if there is none."""
        for checkpoint in saved:
            try:
                return self._from(checkpoint)
            except DamagedBlob as error:
                step = checkpoint.state.iterations
                warning = f"The checkpoint of step {step} is passed over: {error}"
                self._journal.add_event("warning", warning)
            gc.collect()  # Free its tables before the next checkpoint's are made.
        return None

    def from_scratch(self, parent: Manifest | None) -> Start:
        """Start at step 0, from initial weights or from those of a warm start's parent."""
        spec, rows, progress, inheritance = self._spec, self._data.rows, self._progress, None
        earlier = trained.encoder_of(self._database, parent) if parent else None
        encoder = self._data.fit(earlier)
        if parent and earlier:
            parent_catalog = warm_start.parents_catalog(
                self._journal, self._place.config, parent, earlier, encoder
            )
            inheritance = Inheritance.of(earlier, parent_catalog, encoder)
        inherited = inheritance.latest(encoder) if inheritance else None
        examples = self._data.encode(encoder, inherited)
        state = RunState(steps_per_epoch=self._order(examples).steps_per_epoch)
        if parent:
            state.inherited_steps = steps_of(parent)
        if parent and (spec.trees or not parent.trees):  # A blend's would not suit its network.
            state.calibration = parent.state.calibration  # Until an evaluation, if there is any.
        trees = self._trees(encoder, examples, parent, inheritance, state) if spec.trees else None
        catalog = catalog_of(spec.data, rows, encoder, inheritance, progress)
        catalog = replace(catalog, latest=encoding.latest_of(examples), inherited=inherited)
        architecture = trained.architecture_of(spec, encoder)
        random = _initial_weights(spec, architecture, encoder, catalog)
        initial = PretrainedWeights(random, self._data.vector_files(), encoder, bool(parent))
        start = self._start(encoder, catalog, trees, examples, state, initial)
        if parent and inheritance:
            variables = start.learner.variables
            warm_start.inherit(variables, architecture, self._database, parent, inheritance.moved)
        return replace(start, notes=[*start.notes, *initial.notes])

    def _trees(
        self,
        encoder: Encoder,
        examples: encoding.Encoded,
        parent: Manifest | None,
        inheritance: Inheritance | None,
        state: RunState,
    ) -> trained.JobTrees:
        """Return the parent's trees or else new ones, and note in `state` what goes with them."""
        spec, digest = self._spec, cache(partial(validation_digest, encoder, examples))
        refits = spec.trees and spec.trees.refit
        kept = trained.trees_of(self._database, parent) if parent and not refits else None
        if kept and parent and inheritance:
            if kept.validation_trees and digest() != parent.state.validation_digest:
                kept = trained.JobTrees(kept.trees)  # The model's own trees never saw these rows.
            trees = inherited_trees(kept, inheritance.moved, encoder)
            state.tree_weights = parent.state.tree_weights
        else:
            trees = fit_trees(spec, encoder, examples, self._progress)
            state.tree_weights = [blending.EVEN] * len(spec.task.labels)
        state.validation_digest = digest() if trees.validation_trees else None
        return trees

    def _from(self, saved: Manifest) -> Start:
        encoder, catalog = trained.encoder_of(self._database, saved), Catalog()
        if self._spec.task.ranks_items or self._spec.data.items or self._spec.history:
            catalog = trained.catalog_of(self._database, saved)
        examples = self._data.encode(encoder, catalog.inherited)
        trees, state = trained.trees_of(self._database, saved), saved.state.model_copy(deep=True)
        start = self._start(encoder, catalog, trees, examples, state, saved)
        load_checkpoint(start.learner.variables, self._database, saved)
        return start

    def _start(
        self,
        encoder: Encoder,
        catalog: Catalog,
        trees: trained.JobTrees | None,
        examples: encoding.Encoded,
        state: RunState,
        source: PretrainedWeights | Manifest,
    ) -> Start:
        spec, architecture = self._spec, trained.architecture_of(self._spec, encoder)
        initial, saved = (None, source) if isinstance(source, Manifest) else (source, None)
        model = spec, architecture, encoder, catalog, self._place.devices
        own, for_validation = trees or (None, None)
        validation = HeldOut(
            self._data.rows.validation, examples.validation, *model, for_validation or own
        )
        test = HeldOut(self._data.rows.test, examples.test, *model, own)
        pa.default_memory_pool().release_unused()  # Make room for the tables.
        order, widen = self._order(examples), self._widener(architecture, encoder, catalog)
        rates = rates_of(
            spec, spec.training.total_steps(order.steps_per_epoch), state.inherited_steps
        )
        layout = replace(layout_of(spec, architecture.shapes()), rates=rates)
        sample = islice(examples.train.shuffled(order, 0), _SAMPLED_BATCHES)
        self._place.require_memory(architecture, layout, examples.train.ids_per_bag)
        kind = saved.step if saved else None
        learner = self._place.make_learner(architecture, layout, initial, kind, sample)
        made_with = report.made_with(learner.kind, self._place.description)
        return Start(
            spec,
            encoder,
            catalog,
            trees,
            learner,
            examples,
            validation,
            test,
            order,
            state,
            saved,
            self._data.files,
            made_with,
            self._data.rows.notes,
            self._place.config.folder,
            widen,
        )

    def _order(self, examples: encoding.Encoded) -> RowOrder:
        return RowOrder(
            len(examples.train), self._spec.training.batch_size, self._spec.training.seed
        )

    def _widener(
        self, architecture: Architecture, encoder: Encoder, catalog: Catalog
    ) -> Callable[[Batch], Batch]:
        if not (architecture.samples_items and (item := self._spec.data.item)):
            return lambda batch: batch
        counts = counts_of(self._data.rows.train, item, encoder, respell=True)
        return ItemSampler(architecture, catalog.items[item], counts)


def _initial_weights(
    spec: JobSpec, architecture: Architecture, encoder: Encoder, catalog: Catalog
) -> InitialWeights:
    """Return the random initial weights, with what the catalog says of the items' rows.

    A new item's row and bias are zero, and stay so, which is also how a step hides an item's id.
    """
    plain = InitialWeights(architecture, encoder.label, spec.training.seed)
    if not (item := spec.data.item):
        return plain
    table, items = encoder.features[item], catalog.items[item]
    if spec.data.items and list(spec.embedding.table_of.values()).count(table) == 1:
        plain = replace(plain, untrained={table: items.is_new})
    if not spec.task.ranks_items:
        return plain
    biases = items.log_shares
    if spec.data.items or spec.training.hide_item_ids:  # So that zero is an ordinary item's bias.
        biases = np.where(items.counts > 0, biases - biases[items.counts > 0].mean(), 0)
    return replace(plain, biases={table: biases})
