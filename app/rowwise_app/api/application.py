"""Assembles the FastAPI application from its routes, middleware and dashboard."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from sqlalchemy import select

from rowwise_app import dashboard
from rowwise_app.api import (
    auth,
    datasets,
    history,
    job_lists,
    jobs,
    layouts,
    models,
    monitoring,
    problems,
    serving,
    suggestions,
    sweeps,
    views,
)
from rowwise_app.api.etag import ETagMiddleware
from rowwise_app.api.parameters import refuse_unknown_query
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.serving.predictor_client import PredictorClient
from rowwise_tasks.worker import recovery


def create_app(service: Service, host: str | None = None) -> FastAPI:
    """Return the API of a service. While it runs, it also recovers lost jobs.

    Args:
        service: The settings, database and broker that the routes use.
        host: The name that it listens under, or None if it is only called in process. With no API
            token, it then refuses requests for other hosts and from other sites.
    """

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
    app.state.service, app.state.predictor = service, PredictorClient(service)
    problems.handle_errors(app)
    # The middleware in `auth` checks the token. This only gives /docs a field for it.
    described = [Depends(HTTPBearer(auto_error=False))] if service.config.token else []
    of_jobs = job_lists.router, jobs.router, history.router, layouts.router, serving.by_job
    others = sweeps.router, models.router, serving.by_name, monitoring.router
    for router in (datasets.router, suggestions.router, *of_jobs, *others):
        app.include_router(router, dependencies=[Depends(refuse_unknown_query), *described])
    app.add_middleware(ETagMiddleware)
    if token := service.config.token:
        auth.require_token(app, token)
    elif host is not None:
        auth.refuse_other_sites(app, host)

    @app.get("/healthz", tags=["service"], responses={503: {"model": problems.Problem}})
    def health() -> views.Health:
        """Answer 200 if the database responds, and 503 if it does not."""
        with service.database.read() as session:
            session.execute(select(1))
        return views.Health(status="ok", version=app.version)

    dashboard.mount(app)
    return app
