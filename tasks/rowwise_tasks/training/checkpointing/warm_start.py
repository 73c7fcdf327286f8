"""Carries a parent's rows, slots and histories over, by id, into tables that have grown."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from rowwise.arrays import Array
from rowwise.encoding.encoder import Encoder
from rowwise.families.architecture import Architecture
from rowwise.inference.catalog import Catalog
from rowwise_tasks.config import Config
from rowwise_tasks.data import cataloguing
from rowwise_tasks.errors import Refusal
from rowwise_tasks.jobs import trained
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.store import jobs
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.deltas import VariableReader
from rowwise_tasks.store.manifest import Manifest
from rowwise_tasks.training.checkpointing.loading import steps_of
from rowwise_tasks.training.journal import Journal


def inherit(
    variables: Any,
    architecture: Architecture,
    database: Database,
    parent: Manifest,
    moved: Mapping[str, Array],
) -> None:
    """Load a parent's weights and slots into a model whose tables may have grown.

    `moved` maps each table's old rows to its new ones. New ids keep their initial weights and
    slots.
    """
    by_path = {each.path: moved[each.table] for each in architecture.table_variables()}
    new = variables.parts.keys() - parent.variables.arrays.keys()  # The slots of a thawed table.
    grown = {
        name: by_path[name if name in by_path else name.rpartition(":")[0]]
        for name, part in variables.parts.items()
        if name not in new and part.shape != parent.variables.arrays[name].shape
    }
    source = _RemappedSource(VariableReader(database, parent), grown)
    variables.load(source, steps_of(parent), parent.state.optimizer_iterations, new)


def parents_catalog(
    journal: Journal, config: Config, parent: Manifest, before: Encoder, grown: Encoder
) -> Catalog:
    """Return the parent's catalog, with every history that the new job needs.

    Histories that the parent did not keep are read from its files, if those are still there.
    Otherwise the job gets a warning.
    """
    database = journal.database
    catalog = trained.catalog_of(database, parent)
    wanted = cataloguing.columns_to_keep(grown, 0, catalog)
    missing = [
        column
        for column in wanted
        if (kept := catalog.histories.get(column)) is None
        or (grown.roles and kept.column != grown.roles.user)
    ]
    if not missing:
        return catalog
    try:
        with journal.held() as (session, job):
            spec = JobSpec.model_validate(jobs.get(session, job.parent_id or "").spec)
        named = replace(before, roles=grown.roles)
        catalog.update(trained.reread_catalog(database, config, spec, parent, named, missing))
    except Refusal as refusal:
        journal.add_event("warning", f"exclude_seen will not know the parent's rows. {refusal}")
    return catalog


class _RemappedSource:
    """A parent's checkpoint as a `Source`, with the rows of grown tables in their new places."""

    def __init__(self, read: VariableReader, grown: Mapping[str, Array]) -> None:
        self._read, self._grown = read, grown

    def __call__(self, name: str, out: Array) -> None:
        if name not in self._grown:
            self._read(name, out)
            return
        for rows, values in self.runs(name):
            out[rows] = values

    def runs(self, name: str) -> Iterator[tuple[Array, Array]]:
        for rows, values in self._read.runs(name):
            yield self._grown[name][rows] if name in self._grown else rows, values
