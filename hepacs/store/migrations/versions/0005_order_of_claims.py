"""Order of claims."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    is_open = sa.text("due_at IS NOT NULL")
    op.create_index(
        "ix_jobs_backfill_due_at",
        "jobs",
        ["backfill", "due_at"],
        sqlite_where=is_open,
        postgresql_where=is_open,
    )
