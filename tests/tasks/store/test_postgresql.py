import pytest
import sqlalchemy as sa

from rowwise_tasks.store import postgresql
from rowwise_tasks.store.database import Database
from tests.servers import postgresql_server


def test_a_slow_statement_is_waited_for_and_a_frozen_server_is_not(monkeypatch):
    monkeypatch.setattr(postgresql, "_SILENT_SECONDS", 0.2)
    monkeypatch.setattr(postgresql, "_PROBE_SECONDS", 2)
    with postgresql_server() as server:
        database = Database(f"{server.url}?connect_timeout=2")

        def ask(statement="SELECT 1"):
            with database.read() as session:
                return session.scalar(sa.text(statement))

        assert ask("SELECT 1 FROM pg_sleep(1)") == 1
        with database.write() as session:
            session.execute(sa.text("SELECT 1"))
            ask()  # This leaves a second connection in the pool.
            with server.frozen():
                with pytest.raises(sa.exc.OperationalError, match="stopped answering"):
                    session.execute(sa.text("SELECT 1"))
                with pytest.raises(sa.exc.OperationalError):
                    ask()
                session.rollback()
        assert ask() == 1
        database.engine.dispose()
