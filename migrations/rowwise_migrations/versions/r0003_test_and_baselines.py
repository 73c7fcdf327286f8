"""Adds a job's test metrics, its baselines, and its progress in preparing data."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    """Add the columns to `jobs`."""
    for name in ("test_metrics", "baseline_metrics", "test_baseline_metrics"):
        op.add_column("jobs", sa.Column(name, sa.JSON(), nullable=False, server_default="{}"))
    op.add_column("jobs", sa.Column("preparation", sa.JSON(), nullable=True))
