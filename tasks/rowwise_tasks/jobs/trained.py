"""Reads the model that a job has trained from one of its checkpoints."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy.orm import Session

from rowwise.encoding.encoder import Encoder, classes_in
from rowwise.encoding.notation import Notation
from rowwise.families.architecture import Architecture
from rowwise.families.base import ModelFamily
from rowwise.families.calibration import Calibration
from rowwise.inference.catalog import Catalog
from rowwise.inference.trained import TrainedModel
from rowwise.inference.trees import Blend, Trees
from rowwise_tasks.config import Config
from rowwise_tasks.data import cataloguing, splits
from rowwise_tasks.data.cache import Cache
from rowwise_tasks.data.encoded_columns import counts_of
from rowwise_tasks.data.notations import as_known
from rowwise_tasks.data.sources import Sources
from rowwise_tasks.errors import Conflict
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store import checkpoints, jobs, model_names
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.deltas import VariableReader
from rowwise_tasks.store.manifest import Manifest
from rowwise_tasks.store.packs import PackReader
from rowwise_tasks.store.schema import Job

Finder = Callable[[Session], Job]
"""Looks up the job whose model is wanted, in the caller's transaction."""


class JobTrees(NamedTuple):
    """The boosted trees of a job. The fields have the names of their packs in a manifest."""

    trees: Trees
    """The trees that the model predicts with."""
    validation_trees: Trees | None = None
    """With `all_rows`, the first set of trees, which has not seen the validation rows."""


def of_job(job_id: str) -> Finder:
    """Return a finder of the job with this id."""
    return lambda session: jobs.get(session, job_id)


def of_name(name: str) -> Finder:
    """Return a finder of the job that a model's name points at when the finder is called."""
    return lambda session: jobs.get(session, model_names.get(session, name).job_id)


def best(database: Database, find: Finder) -> dict[str, Any]:
    """Return a `job_id` and `spec`, and the best `checkpoint_id` and `manifest`, with no report."""
    with database.read() as session:
        job = find(session)
        checkpoint = checkpoints.best(session, job)
        manifest = checkpoint.manifest | {"report": None}
        return {
            "job_id": job.id,
            "checkpoint_id": checkpoint.id,
            "spec": job.spec,
            "manifest": manifest,
        }


def family_of(spec: JobSpec) -> ModelFamily:
    """Return a spec's model family, or raise `Conflict` if that is not installed here."""
    try:
        return spec.model.family()
    except ValueError as error:
        raise Conflict(str(error)) from None


def architecture_of(spec: JobSpec, encoder: Encoder) -> Architecture:
    """Return the architecture of a spec's model, with the table sizes of a fitted encoder."""
    architecture = encoder.architecture(family_of(spec), spec.task, spec.embedding.widths)
    architecture = replace(architecture, sampling=spec.sampling)
    try:
        architecture.dense_shapes()
    except ValueError as error:  # Its package here may differ from the one that validated it.
        raise Conflict(str(error)) from None
    return architecture


def encoder_of(database: Database, manifest: Manifest) -> Encoder:
    """Load a checkpoint's encoder, which turns raw rows into the model's inputs."""
    return Encoder.from_arrays(PackReader(database, manifest.encoder))


def labels_and_notations(
    database: Database, manifest: Manifest
) -> tuple[dict[str, Sequence[str]], dict[str, Any]]:
    """Return a checkpoint's text labels and `data.notations`, without loading vocabularies."""
    summary = json.loads(PackReader(database, manifest.encoder)("summary").tobytes())
    notations = {column: Notation(*how) for column, how in summary.get("notations", {}).items()}
    return classes_in(summary), as_known(notations)


def catalog_of(database: Database, manifest: Manifest, histories: bool = True) -> Catalog:
    """Load a checkpoint's catalog of items and, with `histories`, of what each user had."""
    if manifest.catalog is None:
        return Catalog()
    return Catalog.from_arrays(PackReader(database, manifest.catalog), histories)


def trees_of(database: Database, manifest: Manifest) -> JobTrees | None:
    """Load all the boosted trees that training needs to go on from a checkpoint, if it has any."""
    packs = filter(None, (manifest.trees, manifest.validation_trees))
    loaded = [Trees.from_arrays(PackReader(database, pack)) for pack in packs]
    return JobTrees(*loaded) if loaded else None


def blend_of(database: Database, manifest: Manifest) -> Blend | None:
    """Load the trees of a checkpoint's model with their weights, if it has any."""
    if not (manifest.trees and manifest.state.tree_weights):
        return None
    trees = Trees.from_arrays(PackReader(database, manifest.trees))
    return Blend(trees, manifest.state.tree_weights)


def load(database: Database, spec: JobSpec, manifest: Manifest) -> TrainedModel:
    """Load a checkpoint as a model that can predict and recommend."""
    encoder = encoder_of(database, manifest)
    architecture, read = architecture_of(spec, encoder), VariableReader(database, manifest)
    weights = {path: read(path) for path in sorted(architecture.shapes())}
    catalog, blend = catalog_of(database, manifest), blend_of(database, manifest)
    calibration = manifest.state.calibration or Calibration()
    return TrainedModel(
        architecture, encoder, weights, catalog, calibration=calibration, blend=blend
    )


def reread_catalog(
    database: Database,
    config: Config,
    spec: JobSpec,
    saved: Manifest,
    encoder: Encoder,
    columns: list[str],
) -> Catalog:
    """Build a catalog from the job's training files, for columns that its checkpoint lacks.

    Raises:
        Refusal: If the job is a warm start, has too many rows, or its files have changed.
    """
    most, catalog = cataloguing.MOST_ROWS_UNASKED, Catalog()
    if not columns:
        return catalog
    lacks = f"The job kept no histories for {columns[0]!r}, and"
    advice = "To keep them, train with it as data.item."
    if spec.warm_start:
        raise Conflict(f"{lacks} its files lack its parent's rows. {advice}")
    if (saved.state.steps_per_epoch - 1) * spec.training.batch_size > most:
        raise Conflict(f"{lacks} has over {most:,} rows to read them from. {advice}")
    sources = Sources(database, config)
    files = splits.hashes(sources, spec)
    splits.require_unchanged(files, saved.files, "so it no longer tells what each user had.")
    rows = splits.load(sources, Cache(config.folder), spec, files).unsampled
    for column in columns:
        catalog.items[column] = cataloguing.bare_items(counts_of(rows, column, encoder, False))
        if encoder.roles_for(column).user:
            catalog.histories[column] = cataloguing.histories_of(rows, encoder, column)
    return catalog
