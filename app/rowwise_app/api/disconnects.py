"""Gives up the work for a request whose client has left."""

import asyncio
from collections.abc import Awaitable

from fastapi import Request, Response

CLIENT_LEFT = 499
"""The status that proxies log for such a request. Nobody receives it."""
_GRACE_SECONDS = 0.1
"""Most requests are answered within this time, and are spared the cost of being watched."""


async def unless_client_leaves(request: Request, answer: Awaitable[Response]) -> Response:
    """Await an answer, and cancel it if the client leaves. The request's body must be read."""
    own, watchers = asyncio.current_task(), list[asyncio.Task[None]]()
    assert own

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        own.cancel()

    timer = own.get_loop().call_later(
        _GRACE_SECONDS, lambda: watchers.append(asyncio.create_task(watch()))
    )
    try:
        return await answer
    except asyncio.CancelledError:
        if not (watchers and watchers[0].done()) or own.uncancel():
            raise
        return Response(status_code=CLIENT_LEFT)
    finally:
        timer.cancel()
        for each in watchers:
            each.cancel()
