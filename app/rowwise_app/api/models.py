"""Routes for model names, which point at a job and can be moved to another."""

from contextlib import suppress
from datetime import datetime

from fastapi import APIRouter
from fastapi.concurrency import run_in_threadpool
from pydantic import Field
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from rowwise.settings.faults import Fault
from rowwise_app.api import views
from rowwise_app.api.bodies import LimitedRoute
from rowwise_app.api.parameters import AfterId, Limit, ModelId, ThePredictor, TheService, page
from rowwise_tasks.errors import Invalid, NotFound, Unavailable
from rowwise_tasks.serving.sources import Wanted
from rowwise_tasks.spec.fields import Name
from rowwise_tasks.store import jobs, model_names
from rowwise_tasks.store.schema import ModelName, ModelVersion

router = APIRouter(prefix="/v1/models", tags=["models"], route_class=LimitedRoute)


class Target(views.Request):
    """The job to point a model's name at."""

    job_id: Name = Field(description="The job whose model the name is to serve.")


class Version(views.View):
    """One entry in the history of a model's name."""

    version: int
    job_id: str
    created_at: datetime


class Model(views.View):
    """A model's name, and the job that it points at."""

    name: str
    job_id: str
    version: int
    updated_at: datetime


class ModelWithHistory(Model):
    """A model's name, with each job that it has pointed at."""

    history: list[Version] = Field(
        description="Each switch, oldest first. The last is the present."
    )


def _view(session: Session, model: ModelName) -> ModelWithHistory:
    versions = select(ModelVersion).filter_by(name=model.name).order_by(ModelVersion.version)
    history = list(map(Version.model_validate, session.scalars(versions)))
    return ModelWithHistory(**dict(Model.model_validate(model)), history=history)


@router.get("")
def list_models(
    service: TheService, after: AfterId = None, limit: Limit = 100
) -> views.Page[Model]:
    """List the model names in alphabetical order."""
    with service.database.read() as session:
        return page(session, select(ModelName), ModelName.name, after, limit, Model.model_validate)


@router.get("/{name}")
def get_model(service: TheService, name: ModelId) -> ModelWithHistory:
    """Return the job that a name points at, and the name's history."""
    with service.database.read() as session:
        return _view(session, model_names.get(session, name))


@router.put("/{name}")
async def point_model(
    service: TheService, predictor: ThePredictor, name: ModelId, target: Target
) -> ModelWithHistory:
    """Point a name at a job that has ended. Its model is loaded first, to be sure it works."""

    def check() -> None:
        with service.database.read() as session:
            model_names.require_servable(session, jobs.get(session, target.job_id))

    def point() -> ModelWithHistory:
        with service.database.write() as session:
            return _view(session, model_names.point(session, name, target.job_id))

    if name.startswith(("job_", "sweep_", "data_")):
        detail = (
            f"The name {name!r} would be taken for an id. Begin it without job_, sweep_ or data_."
        )
        raise Invalid([Fault(("name",), detail)])
    try:
        await run_in_threadpool(check)
    except NotFound as error:
        raise Invalid([Fault(("job_id",), str(error))]) from None
    await predictor.load(Wanted("job", target.job_id))
    with suppress(IntegrityError):  # Another request made the name this very moment.
        return await run_in_threadpool(point)
    return await run_in_threadpool(point)


@router.post("/{name}/rollback")
async def roll_model_back(
    service: TheService, predictor: ThePredictor, name: ModelId
) -> ModelWithHistory:
    """Point a name at its previous job. Each further call goes one further back."""

    def previous_job() -> str:
        with service.database.read() as session:
            return model_names.fallback(session, model_names.get(session, name)).job_id

    def roll_back() -> ModelWithHistory:
        with service.database.write() as session:
            return _view(session, model_names.roll_back(session, name))

    with suppress(Unavailable):  # An overloaded predictor may be the reason to roll back.
        await predictor.load(Wanted("job", await run_in_threadpool(previous_job)))
    return await run_in_threadpool(roll_back)


@router.delete("/{name}", status_code=204)
def delete_model(service: TheService, name: ModelId) -> None:
    """Delete a name and its history. Its jobs are kept."""
    with service.database.write() as session:
        session.delete(model_names.get(session, name, lock=True))
