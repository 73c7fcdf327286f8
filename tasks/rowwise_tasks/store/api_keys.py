"""Named API keys. A key's secret is shown once, and only its hash is stored."""

import hashlib
import secrets

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from rowwise_tasks.errors import Conflict, NotFound
from rowwise_tasks.store.schema import ApiKey, Role

PREFIX = "rowwise_key_"
"""What every secret begins with, so that people and secret scanners can recognize one."""


def create(session: Session, name: str, role: Role, created_by: str | None) -> tuple[ApiKey, str]:
    """Store a new key, and return it with its secret."""
    secret = PREFIX + secrets.token_hex(32)
    session.add(key := ApiKey(name=name, role=role, sha256=_hash(secret), created_by=created_by))
    try:
        session.flush()
    except IntegrityError:
        raise Conflict(f"There is a key {name!r}. Revoke it, or choose another name.") from None
    session.refresh(key)
    return key, secret


def find(session: Session, secret: str) -> ApiKey | None:
    """Return the key that has this secret, if there is one."""
    return session.scalar(select(ApiKey).filter_by(sha256=_hash(secret)))


def revoke(session: Session, name: str) -> None:
    """Delete a key. What it made keeps its name."""
    if (key := session.get(ApiKey, name, with_for_update=True)) is None:
        raise NotFound(f"There is no key {name!r}.")
    session.delete(key)


def _hash(secret: str) -> str:
    # A secret has 256 random bits, so unlike a password it needs no salt and no slow hash.
    return hashlib.sha256(secret.encode()).hexdigest()
