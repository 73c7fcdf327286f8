from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from rowwise_tasks.errors import Refusal
from rowwise_tasks.store.database import Database
from rowwise_tasks.store.schema import Base
from tests.servers import on_both_databases

pytestmark = on_both_databases


def test_the_migrations_make_the_schema_of_the_models(service):
    with service.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_several_may_start_on_an_empty_database_at_once(database_url, tmp_path):
    url = database_url or f"sqlite:///{tmp_path / 'new.sqlite'}"
    databases = [Database(url) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(Database.upgrade, databases))
    with databases[0].engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM alembic_version").scalar() == 1


def test_a_database_from_a_later_release_is_left_alone(service):
    with service.database.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Refusal, match=r"schema 9999.*Upgrade Rowwise"):
        service.database.upgrade()
