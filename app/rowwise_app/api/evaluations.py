"""Routes that queue an evaluation of a model, given by its job or its name."""

from typing import Annotated, Any

from fastapi import APIRouter, BackgroundTasks, Depends, Request
from pydantic import Field

from rowwise_app.api import job_views, views
from rowwise_app.api.bodies import LimitedRoute
from rowwise_app.api.jobs import queued
from rowwise_app.api.parameters import WAYS_TO_A_MODEL, IdempotencyKey, TheService, WayToModel
from rowwise_app.api.roles import TheCaller
from rowwise_tasks.config import Accelerator
from rowwise_tasks.jobs import submission
from rowwise_tasks.serving.sources import Wanted


class Evaluation(views.Request):
    """A request to score a model on labelled rows."""

    data: str | dict[str, Any] | list[Any] = Field(description="The rows, as a spec's `data.test`.")
    accelerator: Accelerator | None = Field(default=None, description="By default, the job's.")


def _router(way: WayToModel) -> APIRouter:
    router = APIRouter(prefix=way.prefix, tags=[way.tag], route_class=LimitedRoute)

    @router.post("/evaluate", name=f"evaluate{way.suffix}", status_code=202)
    def evaluate(
        service: TheService,
        caller: TheCaller,
        wanted: Annotated[Wanted, Depends(way.wanted)],
        body: Evaluation,
        request: Request,
        later: BackgroundTasks,
        idempotency_key: IdempotencyKey = None,
    ) -> job_views.Job:
        """Queue a job whose `test_metrics` score the best checkpoint on other rows."""
        asked = dict(body) | request.path_params
        job = submission.evaluate(service, wanted.finder, asked, idempotency_key, caller.name)
        return queued(service, job, later)

    return router


by_job, by_name = map(_router, WAYS_TO_A_MODEL)
