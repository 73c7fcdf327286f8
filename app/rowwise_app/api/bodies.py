"""Limits on a request's body, which apply as it arrives and before a route sees it."""

import asyncio
import json
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from pydantic import ByteSize
from starlette.types import Message

from rowwise.settings.faults import Fault
from rowwise_app.api import row_bodies
from rowwise_app.api.disconnects import unless_client_leaves
from rowwise_app.api.nesting import require_shallow, too_deep
from rowwise_tasks.data.json_text import count_items
from rowwise_tasks.errors import Invalid

MAX_JSON_BYTES = 4 << 20
MAX_JSON_ITEMS = 100_000
"""The most values in a JSON body. Each may become a fault, which takes about a kilobyte until the
list of faults is cut."""
MAX_PREDICTION_BYTES = 256 << 20
_QUICK_BYTES = 1 << 14
"""A body of this size is split in less time than it takes to hand it to a thread."""
_SPLITTERS = ThreadPoolExecutor(4, "split-body")
"""Large bodies have threads of their own, so that they take none from other routes."""


class LimitedRoute(APIRoute):
    """A route that limits its body's size, number of values and depth.

    Starlette's own limit would answer in plain text, and name no size.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def within_limits(request: Request) -> Response:
            if self.name == "upload_dataset":
                size = request.app.state.service.config.upload_limit
                return await handle(_limited(request, size, "Raise ROWWISE_UPLOAD_LIMIT."))
            if self.path.endswith(("/predict", "/recommend", "/similar")):
                request = _limited(request, MAX_PREDICTION_BYTES, "Send fewer rows at a time.")
                return await unless_client_leaves(request, handle(await _without_lists(request)))
            request = _limited(request, MAX_JSON_BYTES, "Upload data to /v1/datasets.")
            if self.body_field:
                await run_in_threadpool(_check, await request.body())
            return await handle(request)

        return within_limits


async def _without_lists(request: Request) -> Request:
    """Return the request with its long lists emptied, and their texts in `state.lists`."""
    with BytesIO() as body:
        async for piece in request.stream():
            body.write(piece)
        if body.tell() <= _QUICK_BYTES:
            rest, request.state.lists = _split_and_check(body)
        else:
            loop = asyncio.get_running_loop()
            rest, request.state.lists = await loop.run_in_executor(
                _SPLITTERS, _split_and_check, body
            )

    async def receive() -> Message:
        return {"type": "http.request", "body": rest}

    return Request(request.scope, receive)


def _split_and_check(body: BytesIO) -> tuple[bytes, dict[str, list[str]]]:
    rest, lists = row_bodies.split(body)
    _check(rest)
    return rest, lists


def _limited(request: Request, limit: int, advice: str) -> Request:
    """Return the request with a stream that raises a 413 once it exceeds `limit` bytes."""
    received = 0

    def check_size(size: int) -> None:
        if size > limit:
            most = ByteSize(limit).human_readable(separator=" ")
            raise HTTPException(413, f"The body is larger than {most}. {advice}")

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        check_size(received)
        return message

    check_size(int(request.headers.get("content-length", 0)))
    return Request(request.scope, receive)


def _check(body: bytes) -> None:
    """Refuse JSON that has too many values or nests too deeply."""
    try:
        if count_items(body.decode("latin-1")) > MAX_JSON_ITEMS:
            detail = (
                f"The body has more than {MAX_JSON_ITEMS:,} values. Upload data to /v1/datasets."
            )
            raise Invalid([Fault((), detail)])
        require_shallow(json.loads(body))
    except RecursionError:
        raise too_deep() from None
    except ValueError:
        return  # The route says what is wrong with it.
