"""The role that each route needs. A route that is not listed here needs `admin`."""

import re
from typing import Annotated, get_args

from fastapi import Depends, Request
from pydantic import BaseModel, Field

from rowwise_tasks.errors import Forbidden
from rowwise_tasks.store.schema import Role

ROLES: tuple[Role, ...] = get_args(Role)
TOKEN_NAME = "admin"
"""The name under which `ROWWISE_API_TOKEN` is recorded. No key may have it."""

_ROUTES: dict[Role, tuple[str, ...]] = {
    "predict": ("POST /v1/(jobs|models)/{}/(predict|recommend|similar)", "GET /v1/me"),
    "read": (
        "GET /v1/(jobs|sweeps|datasets|models)(/{})?",
        "GET /v1/jobs/{}/(metrics|curves|report|events|logs|checkpoints|layout|tpu-config|model)",
        "GET /v1/(workers|queues|schema)",
        "GET /metrics",
        "POST /v1/datasets/{}/columns",
    ),
    "train": (
        "POST /v1/(jobs|sweeps|datasets)",
        "POST /v1/jobs/(validate|variables)",
        "POST /v1/jobs/{}/restore(/validate)?",
        "POST /v1/(jobs|sweeps)/{}/cancel",
        "POST /v1/(jobs|models)/{}/evaluate",
        "POST /v1/datasets/{}/suggest",
        "PUT /v1/(jobs/{}/tags|datasets/{}/format)",
        "DELETE /v1/(jobs|sweeps|datasets)/{}",  # These also call `require_own`.
    ),
}
_PATTERNS = {
    role: re.compile("|".join(routes).replace("{}", "[^/]+")) for role, routes in _ROUTES.items()
}


def needed(method: str, path: str) -> Role:
    """Return the lowest role that may make a request."""
    request = f"{method} {path}"
    return next((role for role, x in _PATTERNS.items() if x.fullmatch(request)), "admin")


class Caller(BaseModel):
    """Who a request comes from."""

    name: str | None = Field(description="The API key's name, or null if the request needed none.")
    role: Role

    def has(self, role: Role) -> bool:
        """Return whether the caller's role is this one, or a higher one."""
        return ROLES.index(self.role) >= ROLES.index(role)

    def require_own(self, created_by: str | None) -> None:
        """Refuse to delete what another key made, unless the caller is an admin."""
        if not self.has("admin") and created_by != self.name:
            raise Forbidden(f"The key {self.name!r} may delete only what it made. Ask an admin.")


ANYONE = Caller(name=None, role="admin")
"""The caller of a service that has no token."""


async def _caller(request: Request) -> Caller:
    return request.state.caller


TheCaller = Annotated[Caller, Depends(_caller)]
