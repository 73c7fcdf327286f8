"""Connections and transactions, on SQLite or PostgreSQL."""

import errno
import os
import shutil
import sqlite3
import time
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock
from sqlalchemy.orm import Session, sessionmaker

from rowwise_tasks.errors import Refusal

_BUSY_SECONDS = 60
_BUSY_POLL_SECONDS = 0.11
_WRITER = "rowwise writer"
_END_STALLED = sa.text("""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND application_name = :writer
    AND wait_event = 'ClientRead' AND state_change < now() - :ms * interval '1 millisecond'""")
_SHORTEST_STALL = 5
_PAGES_A_SHRINK = 4096
_MIGRATION_LOCK = 0x726F7777
_SPARE_BYTES = 2 << 20
_POSTGRESQL_DISK_FULL = "53100"
# Without these, we would wait minutes or hours for a host that has gone silent.
_POSTGRESQL_TIMEOUTS = {
    "connect_timeout": "10",
    "keepalives_idle": "15",
    "tcp_user_timeout": "30000",
}


class Database:
    """A database that hands out read and write transactions.

    Args:
        url: An SQLite file's or a PostgreSQL database's URL.
        lease_seconds: On PostgreSQL, a writer that stalls for this long, and for at least five
            seconds, loses its locks. With 0 there is no limit.
    """

    def __init__(self, url: str, lease_seconds: float = 0) -> None:
        self.engine = _engine(url)
        self._writer = self.engine.execution_options(writes=True)
        # The statements of one read see one state, as they do on SQLite.
        snapshot = {} if self._is_sqlite else {"isolation_level": "REPEATABLE READ"}
        self._reads = sessionmaker(self.engine.execution_options(**snapshot))
        self._writes = sessionmaker(self._writer, expire_on_commit=False)
        self._stall_ms = 0
        if lease_seconds and not self._is_sqlite:
            self._stall_ms = min(round(1000 * max(lease_seconds, _SHORTEST_STALL)), 2**31 - 1)

            @sa.event.listens_for(self._writes, "after_begin")
            def limit_stalls(_: Session, __: Any, connection: sa.Connection) -> None:
                connection.exec_driver_sql(
                    f"SET LOCAL idle_in_transaction_session_timeout = {self._stall_ms};"
                    f"SET LOCAL application_name = '{_WRITER}'"
                )

    def end_stalled_writes(self) -> None:
        """End the transactions of writers that froze in the middle of a batch of statements.

        PostgreSQL counts those as active, so its timeout for idle transactions never frees their
        locks.
        """
        if self._stall_ms:
            with self.read() as session:
                session.execute(_END_STALLED, {"writer": _WRITER, "ms": self._stall_ms})

    def read(self) -> AbstractContextManager[Session]:
        """Return a session whose statements all see one snapshot."""
        return self._reads()

    def write(self) -> AbstractContextManager[Session]:
        """Return a session with one transaction, which commits when its block ends."""
        return self._writes.begin()

    @property
    def name(self) -> str:
        """The URL to show to users: without its password, or its query, which may hold one."""
        return str(self.engine.url.set(query={}))

    @property
    def _is_sqlite(self) -> bool:
        return self.engine.dialect.name == "sqlite"

    def upgrade(self) -> None:
        """Bring the schema up to date. Processes that start together take turns."""
        # Imported here, since trainers never migrate and Alembic is slow to load.
        import rowwise_migrations

        # SQLite's busy timeout does not cover the first switch to WAL.
        lock = FileLock(f"{self.engine.url.database}.lock") if self._is_sqlite else nullcontext()
        try:
            with lock, self._writer.begin() as connection:
                if not self._is_sqlite:
                    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                rowwise_migrations.upgrade(connection)
        except rowwise_migrations.NewerSchema as error:
            raise Refusal(str(error)) from None
        except sa.exc.DatabaseError as error:
            raise Refusal(f"Cannot use the database {self.name}: {error.orig}") from None

    def require_disk_space(self, session: Session, size: int) -> None:
        """Raise OSError unless SQLite's disk can take `size` more bytes.

        Call it before a large write. On a full disk SQLite could not even record the failure, or
        delete anything.
        """
        if not self._is_sqlite:
            return
        file = Path(str(self.engine.url.database)).resolve()
        pages = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
        reusable = session.execute(sa.text(pages)).scalar_one()
        # The bytes go to the log first, and then all of that goes to the file.
        to_file = file.with_name(f"{file.name}-wal").stat().st_size + size - reusable
        if shutil.disk_usage(file.parent).free < size + max(0, to_file) + _SPARE_BYTES:
            raise OSError(errno.ENOSPC, "No space left on the device of the SQLite database")

    def let_others_write(self) -> None:
        """Pause between the transactions of a long task, so that other writers get a turn.

        SQLite's waiting writers poll for the lock, and do not queue.
        """
        if self._is_sqlite:
            time.sleep(_BUSY_POLL_SECONDS)

    def shrink(self) -> None:
        """Hand freed pages back to the file system, which SQLite does not do by itself."""
        if self._is_sqlite:
            with closing(self.engine.raw_connection()) as connection:
                cursor: Any = connection.cursor()
                (free,) = cursor.execute("PRAGMA freelist_count").fetchone()
                for start in range(0, free, _PAGES_A_SHRINK):
                    if start:
                        self.let_others_write()
                    cursor.executescript(f"PRAGMA incremental_vacuum({_PAGES_A_SHRINK})")
                cursor.executescript("PRAGMA wal_checkpoint")


def full_disk(error: BaseException) -> str | None:
    """Return a message for the user if this error comes from a full disk, and otherwise None."""
    cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
    if (
        getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        or getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
        or getattr(cause, "sqlstate", None) == _POSTGRESQL_DISK_FULL
        or os.strerror(errno.ENOSPC) in str(getattr(cause, "message", ""))  # TensorFlow's error.
    ):
        message = " ".join(str(cause).split()).rstrip(".")
        return f"The disk is full: {message}. Add space, or delete jobs and data sets."
    return None


def _engine(text: str) -> sa.Engine:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("unreadable")
    if url.get_backend_name() in ("postgresql", "postgres"):
        return _postgresql_engine(url)
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise Refusal(
            "ROWWISE_DATABASE_URL must name an SQLite file (sqlite:///path) or a PostgreSQL "
            "database (postgresql://user@host/name)."
        )
    engine = sa.create_engine(url, connect_args={"timeout": _BUSY_SECONDS}, hide_parameters=True)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.isolation_level = None  # We begin transactions ourselves, below.
        if connection.execute("PRAGMA page_count").fetchone() == (0,):
            # Only a new file takes these. Large pages suit chunks of megabytes.
            connection.executescript("PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL")
        # SQLite's own `lower` knows only ASCII, and a search must ignore any letter's case.
        connection.create_function("lower", 1, lambda x: x and x.lower(), deterministic=True)
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA foreign_keys = ON")
        # Some builds overwrite what is deleted, so dropping a checkpoint would cost a second one.
        connection.execute("PRAGMA secure_delete = FAST")
        connection.execute(f"PRAGMA journal_size_limit = {32 << 20}")

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        # A reader that turns into a writer fails at once if another wrote first.
        writes = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine


def _postgresql_engine(url: sa.URL) -> sa.Engine:
    if "@" in f"{url.host}{url.database}":  # That is a part of the password, so it is not shown.
        raise Refusal("ROWWISE_DATABASE_URL has an @ after its host. In a password, write it %40.")
    url = url.set(drivername="postgresql") if url.drivername == "postgres" else url
    url = url.set(query=_POSTGRESQL_TIMEOUTS | dict(url.query))
    try:
        engine = sa.create_engine(url, pool_pre_ping=True, hide_parameters=True)
    except (ImportError, sa.exc.NoSuchModuleError):
        raise Refusal(
            f"ROWWISE_DATABASE_URL names a driver that is not installed, {url.drivername}. Begin "
            "it with postgresql://."
        ) from None
    if engine.driver == "psycopg":
        from rowwise_tasks.store.postgresql import WatchedConnection  # SQLite needs no driver.

        @sa.event.listens_for(engine, "do_connect")
        def connect(_: Any, __: Any, arguments: Any, options: Any) -> WatchedConnection:
            return WatchedConnection.connect(*arguments, **options)

    return engine
