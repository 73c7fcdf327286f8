"""Routes that predict and recommend with a model, given by its job or its name."""

import json
from collections.abc import AsyncIterator
from typing import Annotated, Any, Self

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field, StrictFloat, model_validator

from rowwise_app.api import views
from rowwise_app.api.parameters import NO_NUL, WAYS_TO_A_MODEL, WayToModel
from rowwise_app.api.row_bodies import MAX_CANDIDATES, MAX_ROWS
from rowwise_app.api.usage import CountedRoute
from rowwise_tasks.serving import sources
from rowwise_tasks.serving.channel import Reply

Length = Annotated[int, Field(ge=1, lt=2**63, strict=True)]


class Rows(views.Request):
    """A request for predictions: raw rows, as objects of column names and values."""

    # A route finds its lists empty, and their members in `request.state.lists`: see `row_bodies`.
    rows: list[dict[str, Any]] = Field(
        max_length=MAX_ROWS, description="The rows, each an object of column names and values."
    )


class Rerank(views.Request):
    """A second model, which puts the first one's best items in its own order."""

    model: str = Field(pattern=NO_NUL, max_length=100, description="Its name, or its job's id.")
    top: int = Field(
        default=200,
        ge=1,
        le=10_000,
        strict=True,
        description="How many of the first model's items it gets for each row.",
    )

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, given: Any) -> Any:
        if isinstance(given, str):
            raise ValueError('Give an object, as in {"model": "ranker"}')
        return given


class Wanted(Rows):
    """A request for recommendations: the rows to list items for, and the options."""

    k: Length = Field(default=10, description="How many items to list for each row.")
    column: str | None = Field(
        default=None, description="The id column to list. By default, the one that rows lack."
    )
    exclude_seen: bool = Field(default=True, description="Leave out the user's training items.")
    candidates: list[Any] | None = Field(
        default=None,
        max_length=MAX_CANDIDATES,
        description="The ids to choose from, or a list of them for each row. By default, all.",
    )
    rank_by: str | dict[str, StrictFloat] | None = Field(
        default=None,
        description="With several labels, the one to rank by, or weights for a sum of their "
        "predictions. By default, the label with the highest weight.",
    )
    exclude: list[Any] | None = Field(
        default=None, max_length=MAX_CANDIDATES, description="Ids never to list."
    )
    approximate: bool = Field(
        default=False, description="Search an index, which is faster but may miss some items."
    )
    rerank: Rerank | None = Field(default=None, description="A second model to order the lists.")

    @model_validator(mode="after")
    def _enough_to_rerank(self) -> Self:
        if self.rerank and self.rerank.top < self.k:
            raise ValueError(f"rerank.top is {self.rerank.top}, which is less than k. Raise it")
        return self


class Items(views.Request):
    """A request for the items that are most like some others."""

    ids: list[Any] = Field(max_length=MAX_ROWS, description="The items to find others for.")
    k: Length = Field(default=10, description="How many items to list for each.")
    column: str | None = Field(
        default=None, description="Their id column. By default, `data.item`."
    )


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
    index_recall: float | None = Field(
        default=None,
        description="With `approximate`, the share of exact top tens that the index finds.",
    )
    rerank_job_id: str | None = Field(
        default=None,
        description="With `rerank`, the job whose model gave the order and the scores.",
    )


class SimilarItems(Answer):
    """A list of items for each id, nearest first. Each score is a cosine."""

    similar: list[list[Recommendation]]
    column: str


def _response(request: Request, name: str, reply: Reply) -> Response:
    """Answer with the predictor's parts as the list `name`.

    They stay text, as a million entries would take twenty times the memory as objects.
    """
    (answer, parts), (model,) = reply, request.path_params.values()
    request.app.state.usage.count_ids(model, sum(answer["unknown_ids"].values()), answer.pop("ids"))
    start = f'{json.dumps(answer, separators=(",", ":"))[:-1]},"{name}":['
    if len(parts) <= 1:
        return Response(f"{start}{''.join(parts)}]}}", media_type="application/json")

    async def pieces() -> AsyncIterator[str]:
        for index, part in enumerate(parts):
            yield ("," if index else start) + part
        yield "]}"

    return StreamingResponse(pieces(), media_type="application/json")


def _router(way: WayToModel) -> APIRouter:
    router = APIRouter(prefix=way.prefix, tags=[way.tag], route_class=CountedRoute)
    model = Depends(way.wanted)

    @router.post("/predict", name=f"predict{way.suffix}", response_model=Predictions)
    async def predict(
        wanted: Annotated[sources.Wanted, model], body: Rows, request: Request
    ) -> Response:
        """Score raw rows with the best checkpoint."""
        reply = await request.app.state.predictor.predict(wanted, request.state.lists)
        return _response(request, "predictions", reply)

    @router.post("/recommend", name=f"recommend{way.suffix}", response_model=Recommendations)
    async def recommend(
        wanted: Annotated[sources.Wanted, model], body: Wanted, request: Request
    ) -> Response:
        """List the `k` ids of a column that score highest for each row."""
        answer, parts = await request.app.state.predictor.recommend(
            wanted, body.model_dump(), request.state.lists
        )
        answer["max_rows"] = min(answer["max_rows"], MAX_ROWS)
        unset = dict.fromkeys(["index_recall", "rerank_job_id"])
        return _response(request, "recommendations", (unset | answer, parts))

    @router.post("/similar", name=f"similar{way.suffix}", response_model=SimilarItems)
    async def similar(
        wanted: Annotated[sources.Wanted, model], body: Items, request: Request
    ) -> Response:
        """List the `k` items whose vectors are nearest to each given item's."""
        reply = await request.app.state.predictor.similar(
            wanted, body.model_dump(), request.state.lists
        )
        return _response(request, "similar", reply)

    return router


by_job, by_name = map(_router, WAYS_TO_A_MODEL)
