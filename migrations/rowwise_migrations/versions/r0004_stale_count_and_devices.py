"""Adds a job's count of dropped gradients, and a worker's devices and memory."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    """Add the columns to `jobs` and `workers`."""
    op.add_column(
        "jobs", sa.Column("stale_count", sa.BigInteger(), nullable=False, server_default="0")
    )
    op.add_column("workers", sa.Column("devices", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("workers", sa.Column("memory_bytes", sa.BigInteger(), nullable=True))
