"""Access control: by bearer token or, with no token set, for this machine's own programs only.

The checks are middleware, since a dependency would run only after an upload had been read.
"""

import ipaddress
import secrets
from collections.abc import Callable
from urllib.parse import urlsplit

from fastapi import FastAPI, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from rowwise_app import dashboard
from rowwise_app.api.problems import problem

_OPEN_PATHS = {"/", "/healthz", "/docs", "/openapi.json"}


class _Guard:
    """Middleware that answers a request with the refusal that `check` returns, if any."""

    def __init__(self, app: ASGIApp, check: Callable[[Request], Response | None]) -> None:
        self._app, self._check = app, check

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._check(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)


def require_token(app: FastAPI, token: str) -> None:
    """Require the bearer token on every path but the dashboard, the docs and the health check."""

    def check(request: Request) -> Response | None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_known = secrets.compare_digest(given.encode("latin-1"), token.encode())
        path = request.scope["path"]
        if (
            path in _OPEN_PATHS
            or path.startswith(f"{dashboard.PREFIX}/")
            or (scheme.lower() == "bearer" and is_known)
        ):
            return None
        detail = "Send the header 'Authorization: Bearer <ROWWISE_API_TOKEN>'."
        return problem(401, detail, {"WWW-Authenticate": "Bearer"})

    app.add_middleware(_Guard, check=check)


def refuse_other_sites(app: FastAPI, own_name: str) -> None:
    """Refuse requests whose Host or Origin is not this machine's.

    Listening on loopback is not enough: a web page can send requests there, or point its own host
    name there (DNS rebinding).
    """
    advice = "Set ROWWISE_API_TOKEN to serve other hosts or sites."

    def check(request: Request) -> Response | None:
        # Not `request.url`, which puts our own address in place of a Host that it cannot parse.
        host, origin = request.headers.get("host", "localhost"), request.headers.get("origin")
        if not _is_ours(host, own_name):
            return problem(403, f"The Host {host!r} is not loopback. {advice}")
        if origin not in (None, f"{request.url.scheme}://{host}"):
            return problem(403, f"The Origin {origin!r} is another site. {advice}")
        return None

    app.add_middleware(_Guard, check=check)


def _is_ours(host: str, own_name: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name in ("localhost", own_name.lower()) or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
