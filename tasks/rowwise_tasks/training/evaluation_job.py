"""Runs an evaluation job, which scores another job's model on new rows and trains nothing."""

from dataclasses import replace
from functools import partial

from rowwise.arrays import Array
from rowwise_tasks.config import Config
from rowwise_tasks.data import encoding, fit_encoder, splits
from rowwise_tasks.data.batches import Batch
from rowwise_tasks.data.cache import Cache
from rowwise_tasks.data.progress import Progress
from rowwise_tasks.data.sources import Sources
from rowwise_tasks.jobs import trained
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store import jobs
from rowwise_tasks.store.manifest import Manifest
from rowwise_tasks.training import placement
from rowwise_tasks.training.evaluation.held_out import HeldOut
from rowwise_tasks.training.journal import Journal
from rowwise_tasks.training.runtime_api.active import runtime


def run(journal: Journal, config: Config, progress: Progress) -> None:
    """Run one attempt of an evaluation job, and record its metrics."""
    with journal.held() as (_, job):
        spec, saved = JobSpec.model_validate(job.spec), Manifest.load(job.origin or {})
    warn = partial(journal.add_event, "warning")
    with placement.opened(spec.for_evaluation(), config, warn, progress) as place:
        _score(journal, spec, saved, place)


def _score(journal: Journal, spec: JobSpec, saved: Manifest, place: placement.Placement) -> None:
    """Score the test rows, and mark the job as succeeded.

    The tables stay on the host, so a model of any size can be scored on one device.
    """
    config, progress = place.config, place.progress
    model = trained.load(journal.database, spec, saved)
    cache, sources = Cache(config.folder), Sources(journal.database, config)
    files = splits.hashes(sources, spec, progress, ["test"])
    rows = splits.load(sources, cache, spec, files, progress, model.encoder.classes)
    fit_encoder.check_labels(spec.data, "test", rows.test)
    examples, done = (
        encoding.encode(cache, spec, rows, model.encoder, progress, model.catalog.latest),
        0,
    )

    network, trees = replace(model, blend=None), model.blend.trees if model.blend else None

    def score(batch: Batch) -> Array:
        nonlocal done
        progress("scoring", (done := done + batch.size) / len(rows.test))
        return network.scores(batch.rows)[: batch.size]

    known = spec, model.architecture, model.encoder, model.catalog
    test = HeldOut(rows.test, examples.test, *known, place.devices, trees)
    evaluation = test.evaluate(score, model.weights.__getitem__, saved.state)
    baseline, report = test.baseline(), evaluation.report()
    warnings = [
        *rows.notes,
        *encoding.encoding_warnings(examples),
        *test.warnings("test", baseline),
    ]
    shapes = model.architecture.shapes()
    with journal.held() as (session, job):
        job.tables = {"shapes": shapes, "unknown_ids": {"test": examples.test.unknown_ids}}
        job.runtime, job.device = runtime.name, place.description
        job.test_metrics, job.test_baseline_metrics = evaluation.metrics, baseline
        job.test_report = report.model_dump()
        jobs.warn(session, job, warnings)
        jobs.succeed(session, job, f"Scored {len(rows.test):,} rows.")
