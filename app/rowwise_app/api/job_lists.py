"""Routes that list and filter jobs."""

import hashlib
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel, Field
from sqlalchemy import Select, select

from rowwise_app.api import job_views, views
from rowwise_app.api.parameters import NO_NUL, AfterId, Limit, TheService, page
from rowwise_tasks.store.schema import Job, JobDataset, Kind, Status
from rowwise_tasks.store.search import any_tag, matches, sort_key

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])
_Word = Annotated[str | None, Query(pattern=NO_NUL, max_length=200)]


class Revision(BaseModel):
    """A job's id, and a hash of its present state."""

    id: str
    revision: str = Field(description="A hash that changes whenever the job does.")


class _Selection(NamedTuple):
    """The query for some jobs, and the key that orders them."""

    query: Select[Any]
    key: Any


async def _filtered(
    status: Status | None = None,
    kind: Kind | None = None,
    tag: _Word = None,
    search: _Word = None,
    parent_id: _Word = None,
    sweep_id: _Word = None,
    dataset_id: _Word = None,
    created_by: _Word = None,
) -> _Selection:
    """Select the jobs that match a request's filters."""
    equal = {"status": status, "kind": kind, "parent_id": parent_id, "sweep_id": sweep_id}
    equal["created_by"] = created_by
    query = select(Job).filter_by(**{name: value for name, value in equal.items() if value})
    if tag:
        query = query.where(any_tag(lambda each: each == tag))
    if dataset_id:
        query = query.where(Job.id.in_(select(JobDataset.job_id).filter_by(dataset_id=dataset_id)))
    if search and search.split():
        return _Selection(query.where(matches(search)), sort_key(search))
    return _Selection(query, Job.id)


Filtered = Annotated[_Selection, Depends(_filtered)]


@router.get("")
def list_jobs(
    service: TheService, query: Filtered, after: AfterId = None, limit: Limit = 100
) -> views.Page[job_views.Job]:
    """List the jobs, newest first. `search` looks in names, tags and ids, best match first."""
    with service.database.read() as session:
        return page(session, *query, after, limit, job_views.describer(session), descending=True)


@router.get("/revisions")
def list_job_revisions(
    service: TheService, query: Filtered, after: AfterId = None, limit: Limit = 100
) -> views.Page[Revision]:
    """List the jobs in a few bytes each, for a client that fetches only those that changed."""
    listed = list_jobs(service, query, after, limit)
    items = [
        Revision(
            id=job.id, revision=hashlib.sha256(job.model_dump_json().encode()).hexdigest()[:12]
        )
        for job in listed.items
    ]
    return views.Page(items=items, next=listed.next)
