"""Routes that submit, show, cancel, download and delete jobs."""

from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryFile
from typing import Annotated, Any

from fastapi import APIRouter, BackgroundTasks, Body, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse, StreamingResponse
from pydantic import Field, WrapValidator
from sqlalchemy.orm import Session
from starlette.background import BackgroundTask

from rowwise_app.api import job_views, views
from rowwise_app.api.assignment import Assignment
from rowwise_app.api.bodies import LimitedRoute
from rowwise_app.api.parameters import (
    Id,
    IdempotencyKey,
    ThePredictor,
    TheService,
)
from rowwise_app.api.roles import TheCaller
from rowwise_tasks.errors import Conflict, Forbidden
from rowwise_tasks.jobs import submission
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.serving import tpu_config
from rowwise_tasks.serving.download import write_model_file
from rowwise_tasks.spec.fields import Tags
from rowwise_tasks.spec.job import JobSpec
from rowwise_tasks.spec.size import check_size
from rowwise_tasks.store import jobs, model_names
from rowwise_tasks.store.schema import Job
from rowwise_tasks.validation.plan import draft_of
from rowwise_tasks.worker import backends, recovery

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], route_class=LimitedRoute)


def _unparsed(body: Any, _parse: Any) -> Any:
    if not isinstance(body, dict):
        raise ValueError("A spec is an object, with at least data and embedding")
    return body


# OpenAPI gets the spec's schema, but the route gets the raw JSON. FastAPI would report only the
# schema's faults, and our validation lists those together with all others.
RawSpec = Annotated[JobSpec, WrapValidator(_unparsed), Body()]


class Tagging(views.Request):
    """A request to replace a job's tags."""

    tags: Tags = Field(description="All the tags that the job is to have.")


def queued(service: Service, job: Job, later: BackgroundTasks) -> job_views.Job:
    """Return the answer for a new job, and have it announced to workers after the response."""
    later.add_task(service.announce)
    with service.database.read() as session:
        return _view(session, job)


def _view(session: Session, job: Job) -> job_views.Job:
    return job_views.describer(session)(job)


@router.post("/validate")
def validate_job(service: TheService, spec: RawSpec) -> views.Validation:
    """Check a spec as submitting would, and queue nothing."""
    return views.Validation.of(submission.plan_of(service, spec))


@router.post("/variables")
def list_variables(service: TheService, spec: RawSpec) -> Assignment:
    """List a spec's variables with the optimizers that claim each, even if the spec has faults."""
    check_size(spec)
    return Assignment.of(draft_of(service.sources, spec))


@router.post("", status_code=202)
def submit_job(
    service: TheService,
    caller: TheCaller,
    spec: RawSpec,
    later: BackgroundTasks,
    idempotency_key: IdempotencyKey = None,
) -> job_views.Job:
    """Validate a spec and queue its job. A 422 queues nothing."""
    return queued(service, submission.submit(service, spec, idempotency_key, caller.name), later)


@router.get("/{job_id}")
def get_job(service: TheService, job_id: Id) -> job_views.Job:
    """Return a job's status, progress and metrics."""
    with service.database.read() as session:
        return _view(session, jobs.get(session, job_id))


@router.put("/{job_id}/tags")
def tag_job(service: TheService, job_id: Id, request: Tagging) -> job_views.Job:
    """Replace a job's tags. Its `spec` keeps those that it was submitted with."""
    with service.database.write() as session:
        job = jobs.get(session, job_id, lock=True)
        job.tags = sorted(set(request.tags))
        return _view(session, job)


@router.post("/{job_id}/cancel")
def cancel_job(service: TheService, job_id: Id) -> job_views.Job:
    """Cancel a job. A running one saves a checkpoint first, so poll until it is `cancelled`."""
    with service.database.write() as session:
        return _view(session, jobs.cancel(session, job_id))


@router.get("/{job_id}/tpu-config", response_class=PlainTextResponse)
async def get_tpu_config(service: TheService, predictor: ThePredictor, job_id: Id) -> str:
    """Return a job's tables and optimizers as a `TPUEmbeddingConfiguration`, in text format."""
    fields, is_estimated = await run_in_threadpool(tpu_config.fields_of, service, job_id)
    if not backends.is_usable("tensorflow", "tpu"):
        command = backends.install_command("tensorflow")
        raise Conflict(f"The TPU protos need TensorFlow beside the API. Install it with: {command}")
    note = "# Until the first checkpoint, the size of a learned vocabulary is an estimate.\n"
    return note * is_estimated + await predictor.configuration_text(fields)


@router.get(
    "/{job_id}/model",
    response_class=Response,
    responses={200: {"content": {"application/zip": {}}}},
)
def download_model(service: TheService, job_id: Id, histories: bool = False) -> Response:
    """Download the best checkpoint as a model file. `histories` adds users' training items."""
    with ExitStack() as stack:
        # Written whole first, so that a damaged checkpoint gives an error and not half a file.
        file = stack.enter_context(TemporaryFile(dir=service.config.folder))
        write_model_file(service, job_id, file, histories)
        headers = {
            "Content-Length": str(file.tell()),
            "Content-Disposition": f'attachment; filename="{job_id}.rowwise"',
        }
        file.seek(0)
        closing = BackgroundTask(stack.pop_all().close)
    pieces = iter(partial(file.read, 1 << 20), b"")
    return StreamingResponse(pieces, 200, headers, "application/zip", closing)


@router.delete("/{job_id}", status_code=204)
def delete_job(service: TheService, caller: TheCaller, job_id: Id) -> None:
    """Delete a job and its checkpoints. Jobs that came from it are not affected.

    409 while it is queued or running, or while a model's name or a running sweep needs it.
    """
    with service.database.write() as session:
        caller.require_own(jobs.get(session, job_id).created_by)
        if not caller.has("admin") and (names := model_names.falling_back_to(session, job_id)):
            raise Forbidden(
                f"A rollback of the model {names[0]!r} would go back to this job, so only an admin "
                "may delete it."
            )
        jobs.delete(session, job_id)
    recovery.free_storage(service)
