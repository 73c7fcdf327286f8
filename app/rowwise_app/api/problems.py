"""Turns errors into RFC 9457 problem documents."""

import json
import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from starlette.exceptions import HTTPException

from rowwise.settings.faults import MOST_FAULTS, Fault
from rowwise_tasks.errors import (
    Busy,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    Refusal,
    Unavailable,
)
from rowwise_tasks.spec.parsing import name_of
from rowwise_tasks.store.database import full_disk

MEDIA_TYPE = "application/problem+json"
DATABASE_IS_DOWN = "The database does not answer. Try again shortly."
_LONGEST = 20_000
"""The most characters of a fault's pointer or detail, either of which may quote the request."""
_STATUS: Mapping[type[Exception], int] = {
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    Busy: 429,
    Unavailable: 503,
}
_SECONDS_TO_RETRY: Mapping[type[Exception], int] = {Busy: 30, Unavailable: 5}


class FieldProblem(BaseModel):
    """One fault in a request: a JSON pointer to the field, and what is wrong with it."""

    pointer: str
    detail: str


class Problem(BaseModel):
    """An error, as an RFC 9457 problem document. A 422 lists its faults in `errors`."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldProblem] | None = None


# Naming 422 keeps FastAPI from documenting its own form of that answer.
_CONTENT = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
RESPONSES: dict[int | str, dict[str, Any]] = {
    422: {"description": "The request's faults, up to 100.", "content": _CONTENT},
    "default": {"description": "Any other problem.", "content": _CONTENT},
}


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    """Return an error response with this status and message."""
    return _response(
        Problem(title=HTTPStatus(status).phrase, status=status, detail=detail), headers
    )


def _invalid(faults: list[Fault]) -> Response:
    errors = [
        FieldProblem.model_construct(pointer=f.pointer[:_LONGEST], detail=f.detail[:_LONGEST])
        for f in faults[:MOST_FAULTS]
    ]
    detail = f"The request has {len(faults)} fault{'s' * (len(faults) > 1)}: see `errors`."
    if len(faults) > MOST_FAULTS:
        detail = f"The request has over {MOST_FAULTS} faults: see `errors` for the first of them."
    return _response(
        Problem(title="Unprocessable Content", status=422, detail=detail, errors=errors)
    )


def _response(document: Problem, headers: Mapping[str, str] | None = None) -> Response:
    # As ASCII, since a fault may quote text that has no UTF-8 form.
    body = json.dumps(document.model_dump(exclude_none=True))
    return Response(body, document.status, headers, MEDIA_TYPE)


def _request_fault(error: Mapping[str, Any]) -> Fault:
    """Convert one of FastAPI's validation errors to a fault."""
    _place, *path = error["loc"]
    if error["type"] == "json_invalid":
        return Fault((), f"The body is not JSON: {error['ctx']['error']}, at character {path[0]}.")
    if isinstance(error.get("input"), bytes):
        return Fault((), "Send JSON, with the header Content-Type: application/json.")
    if error["type"] == "extra_forbidden":
        return Fault(tuple(path), f"Unknown field {path[-1]!r}. See /docs for this route's fields.")
    message = error["msg"].removeprefix("Value error, ")
    if path:
        message = re.sub("^Input should", lambda _: f"{name_of(tuple(path))} must", message)
    return Fault(tuple(path), f"{message}.")


def handle_errors(app: FastAPI) -> None:
    """Install the handlers that answer every kind of error with a problem document."""

    @app.exception_handler(Refusal)
    async def refused(_: Request, error: Refusal) -> Response:
        if isinstance(error, Invalid):
            return _invalid(error.faults)
        wait = _SECONDS_TO_RETRY.get(type(error))
        headers = {"Retry-After": str(wait)} if wait else None
        return problem(_STATUS.get(type(error), 409), str(error), headers)

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> Response:
        return _invalid([_request_fault(each) for each in error.errors()[: MOST_FAULTS + 1]])

    @app.exception_handler(HTTPException)
    def rejected(request: Request, error: HTTPException) -> Response:
        # FastAPI calls any failure to take a body in a 400, its temporary file's included.
        if error.__cause__ and (cause := full_disk(error.__cause__)):
            return problem(507, cause)
        if error.status_code == 404 and b"%2f" in request.scope["raw_path"].lower():
            return problem(404, "No id, and no model's name, has a '/'.")
        return problem(error.status_code, error.detail, error.headers)

    @app.exception_handler(OperationalError)
    @app.exception_handler(PoolTimeout)
    def database_is_down(_: Request, error: Exception) -> Response:
        if cause := full_disk(error):
            return problem(507, cause)
        return problem(503, DATABASE_IS_DOWN)

    @app.exception_handler(OSError)
    def disk_failed(_: Request, error: OSError) -> Response:
        if cause := full_disk(error):
            return problem(507, cause)
        raise error

    @app.exception_handler(Exception)
    def crashed(_: Request, error: Exception) -> Response:
        return problem(500, "Something failed inside the service. Its log has the cause.")
