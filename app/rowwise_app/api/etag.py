"""ETags, so that a poll whose answer has not changed costs only a 304."""

import hashlib

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class ETagMiddleware:
    """Gives each JSON answer to a GET an ETag. Starlette does so only for files."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        held: list[Message] = []

        async def tagging(message: Message) -> None:
            if (
                message["type"] == "http.response.start"
                and message["status"] == 200
                and Headers(scope=message).get("content-type") == "application/json"
            ):
                held.append(message)
                return
            if held:
                headers = MutableHeaders(scope=(start := held.pop()))
                headers["ETag"] = f'"{hashlib.sha256(message["body"]).hexdigest()[:24]}"'
                headers["Cache-Control"] = "no-store"
                if Headers(scope=scope).get("if-none-match") == headers["ETag"]:
                    del headers["content-length"]
                    start["status"], message["body"] = 304, b""
                await send(start)
            await send(message)

        await self._app(scope, receive, tagging if scope.get("method") == "GET" else send)
