"""Idempotency keys: a request that is sent twice with one key makes one job, or one sweep."""

import hashlib
import json
from collections.abc import Callable
from typing import Any, TypeVar

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from rowwise_tasks.errors import Busy, Conflict
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.schema import Job, Sweep

Row = TypeVar("Row", Job, Sweep)


def once(
    database: Database, table: type[Row], key: str | None, request: Any, make: Callable[..., Row]
) -> Row:
    """Return the row that this key has already made, or else make it.

    Args:
        database: The database that holds `table`.
        table: `Job` or `Sweep`.
        key: The request's idempotency key. With None, the row is always made.
        request: The request's content, as JSON values.
        make: Stores and returns the new row, given further columns as keyword arguments.

    Raises:
        Conflict: If the key was used for a different request.
    """
    if key is None:
        return make()
    request_hash = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()

    def earlier() -> Row | None:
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
