"""What routes take besides a body: the service, ids, and pagination."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple, TypeVar

from fastapi import Depends, Header, Path, Query, Request
from pydantic import ValidationError, WrapValidator
from sqlalchemy import ColumnElement, Select
from sqlalchemy.orm import InstrumentedAttribute, Session

from rowwise.settings.checks import suggest
from rowwise.settings.faults import Fault
from rowwise_app.api.views import Page
from rowwise_tasks.errors import Invalid
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.serving.predictor_client import PredictorClient
from rowwise_tasks.serving.sources import Wanted

T = TypeVar("T")
NO_NUL = r"^[^\x00]*$"  # PostgreSQL's text cannot hold it.


async def _service(request: Request) -> Service:
    return request.app.state.service


async def _predictor(request: Request) -> PredictorClient:
    return request.app.state.predictor


async def refuse_unknown_query(request: Request) -> None:
    """Refuse a query parameter that the route does not have.

    FastAPI would ignore a misspelled filter, and answer as if it had applied.
    """
    if not request.scope["query_string"]:
        return
    known = {"after", "limit", *_query_names(request.scope["route"].dependant)}
    if unknown := sorted(request.query_params.keys() - known):
        detail = f"Unknown query parameter. {suggest(unknown[0], sorted(known))}"
        raise Invalid([Fault((name,), detail) for name in unknown])


def _query_names(dependant: Any) -> Iterator[str]:
    yield from (parameter.alias for parameter in dependant.query_params)
    for inner in dependant.dependencies:
        yield from _query_names(inner)


def _explain_model_name(name: Any, validate: Callable[[Any], str]) -> str:
    """Reject a bad name in words, where Pydantic would quote the regular expression."""
    try:
        return validate(name)
    except ValidationError as error:
        if error.errors()[0]["type"] != "string_pattern_mismatch":
            raise
    raise ValueError(
        "A model's name has letters, digits and '_', and after the first also '.' and '-'"
    )


TheService = Annotated[Service, Depends(_service)]
ThePredictor = Annotated[PredictorClient, Depends(_predictor)]
Id = Annotated[str, Path(pattern=NO_NUL)]
ModelId = Annotated[
    str,
    Path(pattern=r"^\w[\w.-]*$", max_length=100, description="Letters, digits, '_', '.' and '-'."),
    WrapValidator(_explain_model_name),
]
AfterId = Annotated[str | None, Query(pattern=NO_NUL, description="The previous page's `next`.")]
AfterNumber = Annotated[
    int | None, Query(ge=0, lt=2**63, description="The previous page's `next`.")
]
IdempotencyKey = Annotated[str | None, Header(min_length=1, max_length=255)]
Limit = Annotated[int, Query(ge=1, le=10_000)]


class WayToModel(NamedTuple):
    """One of the two paths under which a model's routes lie."""

    prefix: str
    tag: str
    suffix: str
    """What the names of its routes end in."""
    wanted: Callable[..., Any]
    """The dependency that reads the path."""


async def _of_job(job_id: Id) -> Wanted:
    return Wanted("job", job_id)


async def _of_name(name: ModelId) -> Wanted:
    return Wanted("name", name)


WAYS_TO_A_MODEL = (
    WayToModel("/v1/jobs/{job_id}", "jobs", "", _of_job),
    WayToModel("/v1/models/{name}", "models", "_by_name", _of_name),
)


def page(
    session: Session,
    query: Select[Any],
    key: InstrumentedAttribute[Any] | ColumnElement[Any],
    after: str | int | None,
    limit: int,
    view: Callable[[Any], T],
    descending: bool = False,
) -> Page[T]:
    """Run a query, and return one page of its rows.

    Args:
        session: The session to query in.
        query: Selects all rows of the list, in no order.
        key: The unique column or expression that orders the list, and serves as its cursor.
        after: The previous page's last key, or None for the first page.
        limit: The most rows on the page.
        view: Converts a row to an item of the answer.
        descending: Whether the highest key comes first.
    """
    if after is not None:
        query = query.where(key < after if descending else key > after)
    keyed = query.add_columns(key).order_by(key.desc() if descending else key)
    rows = session.execute(keyed.limit(limit + 1)).all()
    cursor = str(rows[limit - 1][1]) if len(rows) > limit else None
    return Page(items=[view(row[0]) for row in rows[:limit]], next=cursor)
