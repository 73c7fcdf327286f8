"""Access control: by token or API key or, with no token set, for this machine's own programs.

The checks are middleware, since a dependency would run only after an upload had been read.
"""

import asyncio
import ipaddress
import secrets
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from fastapi import Request, Response
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from starlette.routing import Match
from starlette.types import ASGIApp, Receive, Scope, Send

from rowwise_app import dashboard
from rowwise_app.api import roles
from rowwise_app.api.problems import DATABASE_IS_DOWN, problem
from rowwise_app.api.roles import Caller
from rowwise_tasks.store import api_keys
from rowwise_tasks.store.database import Database

OPEN_PATHS = {"/", "/healthz", "/docs", "/openapi.json"}


class AccessMiddleware:
    """Refuses a request that its caller may not make, and leaves the caller in `state.caller`.

    Args:
        app: The application to guard.
        token: The admin's token. Without one, a request that brings no key is an admin's.
        host: The name that the service listens under, or None if it is only called in process.
        database: Where the API keys are, or None for a server of model files.
    """

    def __init__(
        self, app: ASGIApp, token: str | None, host: str | None, database: Database | None
    ) -> None:
        self._app, self._token, self._host, self._database = app, token, host, database
        # Threads of its own, so that a prediction does not wait behind other routes' work.
        self._threads = ThreadPoolExecutor(2, "find-key")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = await self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    async def _refusal(self, request: Request) -> Response | None:
        if not self._token and self._host and (refusal := _other_site(request, self._host)):
            return refusal
        path = request.scope["path"]
        if path in OPEN_PATHS or path.startswith(f"{dashboard.PREFIX}/"):
            return None
        try:
            caller = request.state.caller = await self._caller(request)
        except (OperationalError, PoolTimeout):
            return problem(503, DATABASE_IS_DOWN)
        if caller is None:
            detail = (
                "Send the header 'Authorization: Bearer <key>', with an API key that has not been "
                "revoked, or with ROWWISE_API_TOKEN."
            )
            return problem(401, detail, {"WWW-Authenticate": "Bearer"})
        if not caller.has(role := roles.needed(request.method, path)) and _has_route(request):
            detail = f"This needs the role {role}, and the key {caller.name!r} has {caller.role}."
            return problem(403, detail)
        return None

    async def _caller(self, request: Request) -> Caller | None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        given = given if scheme.lower() == "bearer" else ""
        if self._token and secrets.compare_digest(given.encode("latin-1"), self._token.encode()):
            return Caller(name=roles.TOKEN_NAME, role="admin")
        if self._database and given.startswith(api_keys.PREFIX):
            # Each request asks the database, so that a revoked key fails at once in every process.
            return await asyncio.wrap_future(self._threads.submit(_holder, self._database, given))
        return None if self._token else roles.ANYONE


def _has_route(request: Request) -> bool:
    """Return False for a request that the router would only refuse or redirect, as with a typo."""
    return any(route.matches(dict(request.scope))[0] is Match.FULL for route in request.app.routes)


def _holder(database: Database, secret: str) -> Caller | None:
    with database.read() as session:
        key = api_keys.find(session, secret)
        return Caller(name=key.name, role=key.role) if key else None


def _other_site(request: Request, own_name: str) -> Response | None:
    """Return a refusal if a request's Host or Origin is not this machine's.

    Listening on loopback is not enough: a web page can send requests there, or point its own host
    name there (DNS rebinding).
    """
    advice = "Set ROWWISE_API_TOKEN to serve other hosts or sites."
    # Not `request.url`, which puts our own address in place of a Host that it cannot parse.
    host, origin = request.headers.get("host", "localhost"), request.headers.get("origin")
    if not _is_ours(host, own_name):
        return problem(403, f"The Host {host!r} is not loopback. {advice}")
    if origin not in (None, f"{request.url.scheme}://{host}"):
        return problem(403, f"The Origin {origin!r} is another site. {advice}")
    return None


def _is_ours(host: str, own_name: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name in ("localhost", own_name.lower()) or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
