"""A writer that freezes on PostgreSQL must not keep its locks."""

import time
from contextlib import suppress

import psycopg
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from rowwise_tasks.store import database
from tests.api import until
from tests.servers import postgresql_database

TAKE = "SELECT pg_try_advisory_xact_lock(7)"


def test_a_writer_that_freezes_inside_a_batch_of_statements_loses_its_locks(monkeypatch):
    def is_free():
        with store.read() as session:
            return session.scalar(text(TAKE))

    monkeypatch.setattr(database, "_SHORTEST_STALL", 0)
    with postgresql_database() as url:
        store, freed = database.Database(url, lease_seconds=1), []
        with suppress(DBAPIError, psycopg.Error), store.write() as session:
            driver = session.connection().connection.driver_connection
            with driver.pipeline():  # As `executemany` does.
                driver.execute(TAKE).fetchall()
                time.sleep(1.5)
                freed.append(is_free())
                store.end_stalled_writes()
                freed.append(until(is_free, seconds=10))
        store.engine.dispose()
    assert freed == [False, True]
