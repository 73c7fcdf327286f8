"""Routes that list and filter jobs."""

import hashlib
import json
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel, Field
from sqlalchemy import Select, Text, cast, func, select

from rowwise_app.api import views
from rowwise_app.api.parameters import NO_NUL, AfterId, Limit, TheService, page
from rowwise_tasks.store import workers
from rowwise_tasks.store.schema import Job, Kind, Status

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])
_Word = Annotated[str | None, Query(pattern=NO_NUL, max_length=200)]


class Revision(BaseModel):
    """A job's id, and a hash of its present state."""

    id: str
    revision: str = Field(description="A hash that changes whenever the job does.")


async def _filtered(
    status: Status | None = None,
    kind: Kind | None = None,
    tag: _Word = None,
    search: _Word = None,
    parent_id: _Word = None,
    sweep_id: _Word = None,
) -> Select[Any]:
    """Return the query for the jobs that match a request's filters."""
    equal = {"status": status, "kind": kind, "parent_id": parent_id, "sweep_id": sweep_id}
    query = select(Job).filter_by(**{name: value for name, value in equal.items() if value})
    if tag:  # JSON is stored as its text. LIKE would ignore the case, on SQLite alone.
        tags = cast(Job.tags, Text)
        query = query.where(func.replace(tags, json.dumps(tag), "") != tags)
    for word in (search or "").split():
        has_word = Job.name.icontains(word, autoescape=True) | Job.id.icontains(
            word, autoescape=True
        )
        if word[0].isalnum():  # Or it might match the JSON around the tags.
            has_word |= cast(Job.tags, Text).icontains(json.dumps(word)[1:-1], autoescape=True)
        query = query.where(has_word)
    return query


Filtered = Annotated[Select[Any], Depends(_filtered)]


@router.get("")
def list_jobs(
    service: TheService, query: Filtered, after: AfterId = None, limit: Limit = 100
) -> views.Page[views.Job]:
    """List the jobs, newest first. `search` finds words in a name, an id or a tag."""
    with service.database.read() as session:
        view = partial(views.Job.of, live_workers=workers.alive(session))
        return page(session, query, Job.id, after, limit, view, descending=True)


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
