"""The database's schema, as Alembic revisions."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection


class NewerSchema(Exception):
    """The database has a schema that only a newer release knows."""


def configuration(connection: Connection) -> Config:
    """Return the Alembic configuration that runs these revisions on a connection."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def revisions(connection: Connection) -> tuple[str | None, str | None]:
    """Return the database's revision and this release's newest, or raise `NewerSchema`."""
    scripts = ScriptDirectory.from_config(configuration(connection))
    current = MigrationContext.configure(connection).get_current_revision()
    if current is not None and current not in {each.revision for each in scripts.walk_revisions()}:
        raise NewerSchema(
            f"The database has schema {current}, which this release does not know. Upgrade Rowwise."
        )
    return current, scripts.get_current_head()


def upgrade(connection: Connection) -> None:
    """Apply the missing revisions, inside the caller's transaction."""
    revisions(connection)
    command.upgrade(configuration(connection), "head")
