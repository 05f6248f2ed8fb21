"""Delivery and erasure."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "leftovers",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("pattern", sa.Text(), nullable=False),
        sa.Column("watch_until", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_leftovers")),
    )
    op.add_column(
        "deliveries", sa.Column("retracts", sa.Boolean(), server_default=sa.false(), nullable=False)
    )
    op.add_column(
        "deliveries", sa.Column("unanswered", sa.Boolean(), server_default=sa.false(), nullable=False)
    )
    op.add_column(
        "deliveries",
        sa.Column(
            "commitment",
            sa.Enum(
                "wanted", "requested", "committed", "failed", name="commitment", native_enum=False, length=32
            ),
            nullable=True,
        ),
    )
    op.add_column("deliveries", sa.Column("transaction_uid", sa.Text(), nullable=True))
    op.add_column(
        "deliveries",
        sa.Column(
            "commitment_requests",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            server_default="0",
            nullable=False,
        ),
    )
    op.add_column(
        "deliveries",
        sa.Column(
            "refusals",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            server_default="0",
            nullable=False,
        ),
    )
    op.create_index(op.f("ix_deliveries_commitment"), "deliveries", ["commitment"], unique=False)
    op.create_index(op.f("ix_deliveries_transaction_uid"), "deliveries", ["transaction_uid"], unique=False)
