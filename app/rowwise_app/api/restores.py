"""Routes that continue a job from a checkpoint."""

from typing import Any

from fastapi import APIRouter, BackgroundTasks
from pydantic import Field

from rowwise_app.api import job_views, views
from rowwise_app.api.bodies import LimitedRoute
from rowwise_app.api.jobs import queued
from rowwise_app.api.parameters import Id, IdempotencyKey, TheService
from rowwise_app.api.roles import TheCaller
from rowwise_tasks.jobs import submission
from rowwise_tasks.validation.restore import steps_left

router = APIRouter(prefix="/v1/jobs/{job_id}/restore", tags=["jobs"], route_class=LimitedRoute)


class Restore(views.Request):
    """A request to continue a job from a checkpoint."""

    checkpoint_id: str | None = Field(
        default=None, description="The checkpoint to continue from. By default, the latest."
    )
    overrides: dict[str, Any] | None = Field(
        default=None, description="A JSON merge patch on the spec."
    )


class RestoreValidation(views.Validation):
    """What a valid restore would train, and for how long."""

    steps_left: int = Field(description="The most steps that the new job would take.")


@router.post("", status_code=202)
def restore_job(
    service: TheService,
    caller: TheCaller,
    job_id: Id,
    later: BackgroundTasks,
    request: Restore | None = None,
    idempotency_key: IdempotencyKey = None,
) -> job_views.Job:
    """Queue a new job that continues from one of this job's checkpoints."""
    request = request or Restore()
    job = submission.restore(
        service,
        job_id,
        request.checkpoint_id,
        request.overrides or {},
        idempotency_key,
        caller.name,
    )
    return queued(service, job, later)


@router.post("/validate")
def validate_restore(
    service: TheService, job_id: Id, request: Restore | None = None
) -> RestoreValidation:
    """Check a restore as making it would, and queue nothing."""
    request = request or Restore()
    plan, state = submission.plan_of_restore(
        service, job_id, request.checkpoint_id, request.overrides or {}
    )
    return RestoreValidation.of(plan, steps_left=steps_left(plan.spec, state))
