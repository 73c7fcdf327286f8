"""Serves the dashboard: static files that call the public API, with no build step."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles

PREFIX = "/static"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",  # So an upgrade shows at once.
}


class _Files(StaticFiles):
    """Static files that are served with the dashboard's security and caching headers."""

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(_HEADERS)
        return response


def mount(app: FastAPI) -> None:
    """Serve the dashboard's page at `/`, and its files under `PREFIX`."""
    files = _Files(directory=Path(__file__).with_name("static"))
    app.mount(PREFIX, files)

    @app.get("/", include_in_schema=False)
    async def home(request: Request) -> Response:
        return await files.get_response("index.html", request.scope)
