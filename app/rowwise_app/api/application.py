"""Puts the routes together behind the token."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import select

from rowwise_app.api import datasets, history, jobs, problems, views
from rowwise_app.api.parameters import refuse_unknown_query
from rowwise_tasks.prediction import Predictor
from rowwise_tasks.queue import recovery
from rowwise_tasks.service import Service

_OPEN_PATHS = {"/", "/healthz", "/docs", "/openapi.json"}


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with recovery.in_background(service):
            yield
        app.state.predictor.close()

    app = FastAPI(
        title="Rowwise",
        version=version("rowwise"),
        lifespan=lifespan,
        redoc_url=None,
        responses=problems.RESPONSES,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service, app.state.predictor = service, Predictor(service)
    problems.handle_errors(app)
    for routes in (datasets, jobs, history):
        app.include_router(routes.router, dependencies=[Depends(refuse_unknown_query)])
    if token := service.config.token:
        _require_token(app, token)

    @app.get("/healthz", tags=["service"], responses={503: {"model": problems.Problem}})
    def health() -> views.Health:
        with service.database.read() as session:
            session.execute(select(1))
        return views.Health(status="ok", version=app.version)

    @app.get("/", include_in_schema=False)
    def home() -> RedirectResponse:
        return RedirectResponse("docs")

    return app


def _require_token(app: FastAPI, token: str) -> None:
    # Middleware, since a dependency would run only after an upload had been read.
    @app.middleware("http")
    async def check(
        request: Request, proceed: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_known = secrets.compare_digest(given.encode("latin-1"), token.encode())
        if request.scope["path"] in _OPEN_PATHS or (scheme.lower() == "bearer" and is_known):
            return await proceed(request)
        detail = "Send the header 'Authorization: Bearer <ROWWISE_API_TOKEN>'."
        return problems.problem(401, detail, {"WWW-Authenticate": "Bearer"})
