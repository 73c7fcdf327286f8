"""Routes that predict, recommend and evaluate with a model, given by its job or its name."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, BackgroundTasks, Depends, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field, StrictFloat

from rowwise_app.api import views
from rowwise_app.api.bodies import LimitedRoute
from rowwise_app.api.jobs import queued
from rowwise_app.api.parameters import Id, IdempotencyKey, ModelId, ThePredictor, TheService
from rowwise_app.api.row_bodies import MAX_CANDIDATES, MAX_ROWS
from rowwise_tasks.config import Accelerator
from rowwise_tasks.jobs import submission, trained


class Rows(views.Request):
    """A request for predictions: raw rows, as objects of column names and values."""

    # A route finds its lists empty, and their members in `request.state.lists`: see `row_bodies`.
    rows: list[dict[str, Any]] = Field(
        max_length=MAX_ROWS, description="The rows, each an object of column names and values."
    )


class Wanted(Rows):
    """A request for recommendations: the rows to list items for, and the options."""

    k: int = Field(
        default=10, ge=1, lt=2**63, strict=True, description="How many items to list for each row."
    )
    column: str | None = Field(
        default=None, description="The id column to list. By default, the one that rows lack."
    )
    exclude_seen: bool = Field(default=True, description="Leave out the user's training items.")
    candidates: list[Any] | None = Field(
        default=None,
        max_length=MAX_CANDIDATES,
        description="The ids to choose from. By default, all.",
    )
    rank_by: str | dict[str, StrictFloat] | None = Field(
        default=None,
        description="With several labels, the one to rank by, or weights for a sum of their "
        "predictions. By default, the label with the highest weight.",
    )


class Evaluation(views.Request):
    """A request to score a model on labelled rows."""

    data: str | dict[str, Any] | list[Any] = Field(description="The rows, as a spec's `data.test`.")
    accelerator: Accelerator | None = Field(default=None, description="By default, the job's.")


class Answer(BaseModel):
    """What every answer from a model includes."""

    job_id: str = Field(description="The job whose model gave all of this answer.")
    unknown_ids: dict[str, int] = Field(description="By column, how many ids the model lacks.")


class Predictions(Answer):
    """One prediction for each row, in order."""

    predictions: list[float] | list[dict[str, float]] = Field(
        description="With several labels, each is an object with a number for each label."
    )


class Recommendation(BaseModel):
    """One recommended id and its score."""

    id: str
    score: float


class Recommendations(Answer):
    """A list of recommendations for each row, best first."""

    recommendations: list[list[Recommendation]]
    column: str
    user_column: str | None = Field(description="The column that names a user for `exclude_seen`.")
    unknown_candidates: int = Field(description="How many candidates the model does not know.")
    max_rows: int = Field(description="The most rows that a request with these options may have.")


def _of_job(job_id: Id) -> trained.Finder:
    return trained.of_job(job_id)


def _of_name(name: ModelId) -> trained.Finder:
    return trained.of_name(name)


def _routes(prefix: str, tag: str, finder: Any, suffix: str) -> APIRouter:
    """Build the three routes under a prefix. `finder` is the dependency that locates the job."""
    routes = APIRouter(prefix=prefix, tags=[tag], route_class=LimitedRoute)
    find_job = Depends(finder)

    @routes.post("/predict", name=f"predict{suffix}")
    def predict(
        predictor: ThePredictor,
        find: Annotated[trained.Finder, find_job],
        body: Rows,
        request: Request,
    ) -> Predictions:
        """Score raw rows with the best checkpoint."""
        return Predictions(**predictor.predict(find, request.state.lists["rows"]))

    @routes.post("/recommend", name=f"recommend{suffix}", response_model=Recommendations)
    def recommend(
        predictor: ThePredictor,
        find: Annotated[trained.Finder, find_job],
        body: Wanted,
        request: Request,
    ) -> Response:
        """List the `k` ids of a column that score highest for each row."""
        answer = predictor.recommend(find, **dict(body) | request.state.lists)
        answer["max_rows"] = min(answer["max_rows"], MAX_ROWS)
        # A million entries would take twenty times the memory as objects, so they stay text.
        lists = answer.pop("recommendations")
        pieces = [f'{json.dumps(answer)[:-1]}, "recommendations": ', *lists, "}"]
        return StreamingResponse(iter(pieces), media_type="application/json")

    @routes.post("/evaluate", name=f"evaluate{suffix}", status_code=202)
    def evaluate(
        service: TheService,
        find: Annotated[trained.Finder, find_job],
        body: Evaluation,
        request: Request,
        later: BackgroundTasks,
        idempotency_key: IdempotencyKey = None,
    ) -> views.Job:
        """Queue a job whose `test_metrics` score the best checkpoint on other rows."""
        asked = dict(body) | request.path_params
        return queued(service, submission.evaluate(service, find, asked, idempotency_key), later)

    return routes


by_job = _routes("/v1/jobs/{job_id}", "jobs", _of_job, "")
by_name = _routes("/v1/models/{name}", "models", _of_name, "_by_name")
