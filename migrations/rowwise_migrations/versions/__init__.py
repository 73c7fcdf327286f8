"""The Alembic revisions, one to a file. Each has only an `upgrade`."""
