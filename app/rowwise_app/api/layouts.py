"""The route that shows a job's optimizers and embedding tables."""

import math
from typing import Any

import numpy as np
from fastapi import APIRouter
from pydantic import BaseModel, Field

from rowwise_app.api.parameters import Id, TheService
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.spec.layout import claims_of
from rowwise_tasks.store import checkpoints, jobs, schema
from rowwise_tasks.store.manifest import Manifest
from rowwise_tasks.validation import memory

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["jobs"])
Shapes = dict[str, list[int]]


class Owner(BaseModel):
    """An optimizer, with the variables that it owns and their shapes."""

    name: str
    type: str
    globs: list[str]
    variables: Shapes
    iterations: int
    learning_rate: float = Field(description="The rate of the next step, under any schedule.")
    slot_bytes: int | None


class Table(BaseModel):
    """An embedding table, with the columns that look ids up in it."""

    name: str
    ids: str
    columns: list[str]
    width: int
    rows: int | None
    weight_bytes: int | None
    unknown_share: dict[str, float] = Field(
        description="By split, the share of its ids that are blank or unknown."
    )


class Layout(BaseModel):
    """A job's optimizers and tables. Variables and sizes are known once its data is prepared."""

    optimizers: list[Owner]
    tables: list[Table]
    notations: dict[str, dict[str, str]] = Field(
        description="By column, the `decimal` mark or `date_order` that the training files settled."
    )


@router.get("/layout")
def get_layout(service: TheService, job_id: Id) -> Layout:
    """Show which optimizer owns which variables, and each table's size and unknown ids."""
    with service.database.read() as session:
        job = jobs.get(session, job_id)
        spec, known = JobSpec.model_validate(job.spec), job.tables or {}
        shapes = known.get("shapes", {})
        # A queued restore, or a job of an earlier release, has its shapes only in a checkpoint.
        for checkpoint in () if shapes else checkpoints.newest_first(session, job)[:1]:
            arrays = Manifest.load(checkpoint.manifest).variables.arrays.items()
            shapes = {name: x.shape for name, x in arrays if ":" not in name.rpartition("/")[2]}
        return Layout(
            optimizers=[_owner(job, spec, name, shapes) for name in job.optimizer_iterations],
            tables=[_table(spec, name, shapes, known) for name in spec.embedding.all_tables],
            notations=known.get("notations", {}),
        )


def _owner(job: schema.Job, spec: JobSpec, name: str, shapes: Shapes) -> Owner:
    entry = spec.optimizers[name]
    owned = {path: shape for path, shape in shapes.items() if name in claims_of(spec, path)}
    settings = entry.settings()
    slots = [
        memory.slot_bytes(settings, tuple(x), table=p.startswith("tables/"))
        for p, x in owned.items()
    ]
    rate = settings.learning_rate
    if entry.schedule:
        rate = entry.schedule.rate(np, rate, job.iterations, job.total_iterations or 1)
    return Owner(
        name=name,
        type=entry.type,
        globs=entry.variables,
        variables=owned,
        iterations=job.optimizer_iterations[name],
        learning_rate=rate,
        slot_bytes=sum(slots) if owned else None,
    )


def _table(spec: JobSpec, name: str, shapes: Shapes, known: dict[str, Any]) -> Table:
    columns = [column for column, table in spec.embedding.table_of.items() if table == name]
    parts = [
        shapes[p] for part in ("embeddings", "bias") if (p := f"tables/{name}/{part}") in shapes
    ]
    shares = {}
    for split, counts in known.get("unknown_ids", {}).items():
        unknown, total = np.sum([counts[column] for column in columns], axis=0)
        if total:
            shares[split] = unknown / total
    return Table(
        name=name,
        ids=spec.embedding.all_tables[name].ids,
        columns=columns,
        width=spec.embedding.widths[name],
        rows=parts[0][0] if parts else None,
        weight_bytes=4 * sum(map(math.prod, parts)) or None,
        unknown_share=shares,
    )
