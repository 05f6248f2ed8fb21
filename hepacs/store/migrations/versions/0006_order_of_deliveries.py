"""Order of deliveries."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column(
        "deliveries",
        sa.Column(
            "lane", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), server_default="1", nullable=False
        ),
    )
    fetched = "SELECT results.id FROM results JOIN jobs ON jobs.id = results.job_id WHERE jobs.backfill"
    op.execute(f"UPDATE deliveries SET lane = 2 WHERE result_id IN ({fetched})")
    op.execute("UPDATE deliveries SET lane = 0 WHERE retracts")
    op.drop_index("ix_deliveries_status_destination_due_at", "deliveries")
    order = ["status", "destination", "lane", "due_at", "id"]
    op.create_index("ix_deliveries_status_destination_lane_due_at_id", "deliveries", order)
    op.create_index("ix_deliveries_due_at", "deliveries", ["due_at"])
