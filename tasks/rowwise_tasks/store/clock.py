"""The database's clock, which is the only one that leases trust."""

from typing import Any

from sqlalchemy import Double, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import Session
from sqlalchemy.sql.expression import FunctionElement


class Now(FunctionElement[float]):
    """An SQL expression for the database's time, in seconds since 1970."""

    type = Double()
    inherit_cache = True


def read_clock(session: Session) -> float:
    """Return the database's time, in seconds since 1970."""
    return session.execute(select(Now())).scalar_one()


@compiles(Now, "sqlite")
def _on_sqlite(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _on_postgresql(*_: Any, **__: Any) -> str:
    return "CAST(EXTRACT(EPOCH FROM clock_timestamp()) AS DOUBLE PRECISION)"
