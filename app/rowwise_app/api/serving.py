"""Routes that use a model: a job's, or the one that a name points at."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, BackgroundTasks, Depends, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from rowwise_app.api import views
from rowwise_app.api.bodies import LimitedRoute
from rowwise_app.api.jobs import queued
from rowwise_app.api.parameters import Id, IdempotencyKey, ModelId, ThePredictor, TheService
from rowwise_app.api.row_bodies import MAX_CANDIDATES, MAX_ROWS
from rowwise_tasks.config import Accelerator
from rowwise_tasks.jobs import submission, trained


class Rows(views.Request):
    # A route finds its lists empty, and their members in `request.state.lists`: see `row_bodies`.
    rows: list[dict[str, Any]] = Field(max_length=MAX_ROWS)


class Wanted(Rows):
    k: int = Field(default=10, ge=1, lt=2**63, strict=True)
    column: str | None = Field(
        default=None, description="By default, the id column that the rows lack."
    )
    exclude_seen: bool = Field(default=True, description="Leave out the user's training items.")
    candidates: list[Any] | None = Field(
        default=None, max_length=MAX_CANDIDATES, description="By default, all known ids."
    )


class Evaluation(views.Request):
    data: str | dict[str, Any] | list[Any] = Field(description="Sources, as a spec's `data.test`.")
    accelerator: Accelerator | None = Field(default=None, description="By default, the job's.")


class Answer(BaseModel):
    job_id: str = Field(description="Whose model gave all of this answer.")
    unknown_ids: dict[str, int] = Field(description="By column, how many ids the model lacks.")


class Predictions(Answer):
    predictions: list[float]


class Recommendation(BaseModel):
    id: str
    score: float


class Recommendations(Answer):
    recommendations: list[list[Recommendation]]
    column: str
    user_column: str | None = Field(description="By which `exclude_seen` knows a user.")
    unknown_candidates: int = Field(description="How many were left out, as the model lacks them.")
    max_rows: int = Field(description="The most that a request with these options may have.")


def _of_job(job_id: Id) -> trained.Finder:
    return trained.of_job(job_id)


def _of_name(name: ModelId) -> trained.Finder:
    return trained.of_name(name)


def _routes(prefix: str, tag: str, finder: Any, suffix: str) -> APIRouter:
    routes = APIRouter(prefix=prefix, tags=[tag], route_class=LimitedRoute)
    found = Depends(finder)

    @routes.post("/predict", name=f"predict{suffix}")
    def predict(
        predictor: ThePredictor,
        find: Annotated[trained.Finder, found],
        body: Rows,
        request: Request,
    ) -> Predictions:
        """Score raw rows with the best checkpoint."""
        return Predictions(**predictor.predict(find, request.state.lists["rows"]))

    @routes.post("/recommend", name=f"recommend{suffix}", response_model=Recommendations)
    def recommend(
        predictor: ThePredictor,
        find: Annotated[trained.Finder, found],
        body: Wanted,
        request: Request,
    ) -> Response:
        """For each row, the k best ids of a column."""
        answer = predictor.recommend(find, **dict(body) | request.state.lists)
        answer["max_rows"] = min(answer["max_rows"], MAX_ROWS)
        # A million entries would take twenty times the memory as objects, so they stay text.
        lists = answer.pop("recommendations")
        pieces = [f'{json.dumps(answer)[:-1]}, "recommendations": ', *lists, "}"]
        return StreamingResponse(iter(pieces), media_type="application/json")

    @routes.post("/evaluate", name=f"evaluate{suffix}", status_code=202)
    def evaluate(
        service: TheService,
        find: Annotated[trained.Finder, found],
        body: Evaluation,
        request: Request,
        later: BackgroundTasks,
        idempotency_key: IdempotencyKey = None,
    ) -> views.Job:
        """Make a job whose `test_metrics` score the best checkpoint on other rows."""
        asked = dict(body) | request.path_params
        return queued(service, submission.evaluate(service, find, asked, idempotency_key), later)

    return routes


by_job = _routes("/v1/jobs/{job_id}", "jobs", _of_job, "")
by_name = _routes("/v1/models/{name}", "models", _of_name, "_by_name")
