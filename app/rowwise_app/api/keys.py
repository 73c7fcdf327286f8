"""Routes that make, list and revoke API keys."""

import re
from datetime import datetime

from fastapi import APIRouter
from pydantic import Field, field_validator
from sqlalchemy import select

from rowwise_app.api import views
from rowwise_app.api.bodies import LimitedRoute
from rowwise_app.api.parameters import AfterId, Id, Limit, TheService, page
from rowwise_app.api.roles import TOKEN_NAME, Caller, TheCaller
from rowwise_tasks.store import api_keys
from rowwise_tasks.store.schema import ApiKey, Role

router = APIRouter(prefix="/v1", tags=["keys"], route_class=LimitedRoute)
NO_TOKEN = (
    "The service has no ROWWISE_API_TOKEN, so a request that brings no key may do anything. Set "
    "one to make keys necessary."
)


class KeyRequest(views.Request):
    """A request for a new API key."""

    name: str = Field(description="Whose it is: a person or an application, such as `shop-web`.")
    role: Role = Field(description="What it may do. Each role includes those before it.")

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w.@-]{0,99}", name):
            raise ValueError(
                "A key's name must start with a letter, a digit or _, may then also have .@- and "
                "has at most 100 characters"
            )
        if name.lower() == TOKEN_NAME:
            raise ValueError(
                f"The name {TOKEN_NAME!r} stands for ROWWISE_API_TOKEN. Choose another"
            )
        return name


class Key(views.View):
    """An API key, without its secret."""

    name: str
    role: Role
    created_by: str | None
    created_at: datetime


class NewKey(Key):
    """A new API key, with its secret."""

    secret: str = Field(description="The bearer token. It cannot be shown again.")
    warnings: list[str]


@router.get("/me")
async def get_caller(caller: TheCaller) -> Caller:
    """Return the name and the role of the key that this request brings."""
    return caller


@router.post("/keys", status_code=201)
def create_key(service: TheService, caller: TheCaller, request: KeyRequest) -> NewKey:
    """Make an API key. Only this answer has its secret. 409 if the name is taken."""
    with service.database.write() as session:
        key, secret = api_keys.create(session, request.name, request.role, caller.name)
    warnings = [] if service.config.token else [NO_TOKEN]
    return NewKey(**dict(Key.model_validate(key)), secret=secret, warnings=warnings)


@router.get("/keys")
def list_keys(service: TheService, after: AfterId = None, limit: Limit = 100) -> views.Page[Key]:
    """List the API keys in alphabetical order."""
    with service.database.read() as session:
        return page(session, select(ApiKey), ApiKey.name, after, limit, Key.model_validate)


@router.delete("/keys/{name}", status_code=204)
def revoke_key(service: TheService, name: Id) -> None:
    """Revoke an API key. Its next request is refused, and what it made is kept."""
    with service.database.write() as session:
        api_keys.revoke(session, name)
