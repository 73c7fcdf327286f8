"""Adds the runtime and devices of a job's latest attempt, and a worker's usual runtime."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    """Add the columns to `jobs` and `workers`."""
    op.add_column("jobs", sa.Column("runtime", sa.Text(), nullable=True))
    op.add_column("jobs", sa.Column("device", sa.Text(), nullable=True))
    op.add_column("workers", sa.Column("runtime", sa.Text(), nullable=True))
