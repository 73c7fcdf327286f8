"""Routes for model names, which point at a job and can be moved to another."""

from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Self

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
from rowwise_app.api.roles import TheCaller
from rowwise_tasks.errors import Invalid, NotFound, Unavailable
from rowwise_tasks.serving.sources import Wanted
from rowwise_tasks.spec.fields import Name
from rowwise_tasks.store import jobs, model_names
from rowwise_tasks.store.schema import ModelName, ModelVersion

router = APIRouter(prefix="/v1/models", tags=["models"], route_class=LimitedRoute)


class Target(views.Request):
    """The job to point a model's name at."""

    job_id: Name = Field(description="The job whose model the name is to serve.")
    expected_version: int | None = Field(
        default=None,
        strict=True,
        description="The `version` that the name must be at, or 0 if it must be new. If it is not, "
        "the answer is 409 and nothing changes.",
    )


class Rollback(views.Request):
    """What the caller of a rollback expects. If that is not so, nothing changes."""

    expected_version: int | None = Field(
        default=None, strict=True, description="The `version` that the name must be at."
    )
    expected_job_id: Name | None = Field(
        default=None, description="The job that the name must go back to."
    )


class _Pointer(views.View):
    """The base of the answers that point at a job."""

    job_id: str
    job: views.JobSummary | None = Field(default=None, description="Null once it is deleted.")
    version: int

    @classmethod
    def of(cls, session: Session, row: ModelName | ModelVersion) -> Self:
        """Describe a stored name or version."""
        view = cls.model_validate(row)
        view.job = views.JobSummary.of(session, row.job_id)
        return view


class Version(_Pointer):
    """One entry in the history of a model's name."""

    created_by: views.Creator
    created_at: datetime


class Model(_Pointer):
    """A model's name, and the job that it points at."""

    name: str
    updated_at: datetime


class ModelWithHistory(Model):
    """A model's name, with each job that it has pointed at."""

    history: list[Version] = Field(
        description="Each switch, oldest first. The last is the present."
    )
    rolls_back_to: views.JobSummary | None = Field(
        description="The job that a rollback would point it at, if there is one."
    )


def _view(session: Session, model: ModelName) -> ModelWithHistory:
    versions = select(ModelVersion).filter_by(name=model.name).order_by(ModelVersion.version)
    history = [Version.of(session, version) for version in session.scalars(versions).all()]
    earlier = model_names.fallback(session, model)
    back = views.JobSummary.of(session, earlier.job_id if earlier else None)
    return ModelWithHistory(**dict(Model.of(session, model)), history=history, rolls_back_to=back)


@router.get("")
def list_models(
    service: TheService, after: AfterId = None, limit: Limit = 100
) -> views.Page[Model]:
    """List the model names in alphabetical order."""
    with service.database.read() as session:
        view = partial(Model.of, session)
        return page(session, select(ModelName), ModelName.name, after, limit, view)


@router.get("/{name}")
def get_model(service: TheService, name: ModelId) -> ModelWithHistory:
    """Return the job that a name points at, and the name's history."""
    with service.database.read() as session:
        return _view(session, model_names.get(session, name))


@router.put("/{name}")
async def point_model(
    service: TheService, predictor: ThePredictor, caller: TheCaller, name: ModelId, target: Target
) -> ModelWithHistory:
    """Point a name at a job that has ended. Its model is loaded first, to be sure it works."""

    def check() -> None:
        with service.database.read() as session:
            model_names.require_servable(session, jobs.get(session, target.job_id))

    def point() -> ModelWithHistory:
        with service.database.write() as session:
            model = model_names.point(
                session, name, target.job_id, caller.name, target.expected_version
            )
            return _view(session, model)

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
    service: TheService,
    predictor: ThePredictor,
    caller: TheCaller,
    name: ModelId,
    request: Rollback | None = None,
) -> ModelWithHistory:
    """Point a name at its previous job. Give `expected_version`, or a repeat goes further back."""
    given = request or Rollback()

    def target_of(session: Session, model: ModelName) -> ModelVersion:
        return model_names.rollback_target(
            session, model, given.expected_version, given.expected_job_id
        )

    def previous_job() -> str:
        with service.database.read() as session:
            return target_of(session, model_names.get(session, name)).job_id

    def roll_back() -> ModelWithHistory:
        with service.database.write() as session:
            model = model_names.get(session, name, lock=True)
            model_names.roll_back(session, model, target_of(session, model), caller.name)
            return _view(session, model)

    with suppress(Unavailable):  # An overloaded predictor may be the reason to roll back.
        await predictor.load(Wanted("job", await run_in_threadpool(previous_job)))
    return await run_in_threadpool(roll_back)


@router.delete("/{name}", status_code=204)
def delete_model(service: TheService, name: ModelId) -> None:
    """Delete a name and its history. Its jobs are kept."""
    with service.database.write() as session:
        session.delete(model_names.get(session, name, lock=True))
