"""Adds the report of a job's test rows, and the metric that a sweep compares its trials by."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    """Add the columns to `jobs` and `sweeps`."""
    op.add_column("jobs", sa.Column("test_report", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("sweeps", sa.Column("monitor", sa.Text(), nullable=True))
