"""A request that is sent twice with one key makes one job, or one sweep."""

import hashlib
import json
from collections.abc import Callable
from typing import Any, TypeVar

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from rowwise_tasks.errors import Busy, Conflict
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.schema import Job, Sweep

Made = TypeVar("Made", Job, Sweep)


def once(
    database: Database, table: type[Made], key: str | None, request: Any, make: Callable[..., Made]
) -> Made:
    """What this key has already made, or else what `make` does, given the columns to store."""
    if key is None:
        return make()
    request_hash = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()

    def earlier() -> Made | None:
        with database.read() as session:
            made = session.scalar(select(table).where(table.idempotency_key == key))
        if made and made.request_hash != request_hash:
            raise Conflict(
                f"This Idempotency-Key made {made.id}, for another request. Use a new key."
            )
        return made

    try:
        return earlier() or make(idempotency_key=key, request_hash=request_hash)
    except (IntegrityError, Busy):
        if made := earlier():
            return made  # The same request, sent twice at once.
        raise
