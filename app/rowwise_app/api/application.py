"""Assembles the FastAPI applications from their routes and middleware."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI, Response
from fastapi.responses import PlainTextResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from sqlalchemy import select

from rowwise_app import dashboard
from rowwise_app.api import (
    auth,
    datasets,
    evaluations,
    history,
    job_lists,
    jobs,
    keys,
    layouts,
    models,
    monitoring,
    problems,
    restores,
    serving,
    suggestions,
    sweeps,
    views,
    webhooks,
)
from rowwise_app.api.etag import ETagMiddleware
from rowwise_app.api.parameters import ModelId, refuse_unknown_query
from rowwise_app.api.usage import Usage
from rowwise_tasks.config import Config
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.serving.predictor_client import PredictorClient
from rowwise_tasks.serving.sources import ModelFiles, Sources, StoredModels, Wanted
from rowwise_tasks.worker import recovery


def create_app(service: Service, host: str | None = None, preloads: bool = False) -> FastAPI:
    """Return the API of a service. While it runs, it also recovers lost jobs and sends webhooks.

    Args:
        service: The settings, database and broker that the routes use.
        host: The name that it listens under, or None if it is only called in process. With no API
            token, it then refuses requests for other hosts and from other sites.
        preloads: Whether to load the named models at the start.
    """
    of_jobs = job_lists.router, jobs.router, restores.router, history.router, layouts.router
    routers = (
        *(datasets.router, suggestions.router, *of_jobs, serving.by_job, evaluations.by_job),
        *(sweeps.router, models.router, serving.by_name, evaluations.by_name, monitoring.router),
        *(keys.router, webhooks.router),
    )
    sources = StoredModels(service.database)
    app = _app(service.config, sources, routers, host, preloads, service)

    @app.get("/healthz", tags=["service"], responses={503: {"model": problems.Problem}})
    def health() -> views.Health:
        """Answer 200 if the database responds, and 503 if it does not."""
        with service.database.read() as session:
            session.execute(select(1))
        return views.Health(status="ok", version=app.version)

    dashboard.mount(app)
    return app


def create_file_app(config: Config, files: Mapping[str, Path], host: str | None = None) -> FastAPI:
    """Return an API that serves model files by name, with no database, queue or trainer.

    `host` is as for `create_app`.
    """
    sources = ModelFiles(files)
    app = _app(config, sources, (serving.by_job, serving.by_name), host)

    @app.get("/healthz", tags=["service"])
    async def health() -> views.Health:
        """Answer 200."""
        return views.Health(status="ok", version=app.version)

    @app.get("/v1/models/{name}", tags=["models"])
    async def get_model(name: ModelId) -> dict[str, str]:
        """Return the job that a name's file came from."""
        return {"name": name, "job_id": (await sources.find(Wanted("name", name))).job_id}

    @app.get("/metrics", tags=["service"], response_class=PlainTextResponse)
    async def prometheus_metrics() -> Response:
        """Return metrics for Prometheus."""
        return Response(
            generate_latest(app.state.usage.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4
        )

    return app


def _app(
    config: Config,
    sources: Sources,
    routers: Iterable[APIRouter],
    host: str | None,
    preloads: bool = False,
    service: Service | None = None,
) -> FastAPI:
    """Return an application with a predictor, problem documents and access control."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        loading = asyncio.create_task(app.state.predictor.load_named()) if preloads else None
        with recovery.in_background(service) if service else nullcontext():
            yield
        if loading:
            loading.cancel()
        app.state.predictor.close()

    app = FastAPI(
        title="Rowwise",
        version=version("rowwise"),
        lifespan=lifespan,
        redoc_url=None,
        responses=problems.RESPONSES,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.predictor, app.state.usage = PredictorClient(config, sources), Usage()
    app.state.service, database = service, service.database if service else None
    problems.handle_errors(app)
    # The middleware in `auth` checks the token. This only gives /docs a field for it.
    described = [Depends(HTTPBearer(auto_error=False))] if config.token else []
    for router in routers:
        app.include_router(router, dependencies=[Depends(refuse_unknown_query), *described])
    app.add_middleware(ETagMiddleware)
    app.add_middleware(auth.AccessMiddleware, token=config.token, host=host, database=database)
    return app
