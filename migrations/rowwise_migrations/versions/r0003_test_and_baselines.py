"""A job's test figures, its baselines, and how far its data is prepared."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for name in ("test_metrics", "baseline_metrics", "test_baseline_metrics"):
        op.add_column("jobs", sa.Column(name, sa.JSON(), nullable=False, server_default="{}"))
    op.add_column("jobs", sa.Column("preparation", sa.JSON(), nullable=True))
