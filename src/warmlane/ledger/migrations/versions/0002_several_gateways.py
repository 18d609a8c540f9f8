"""Receipts for spooled rows, the state of retention, and holders that are names."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    with op.batch_alter_table("leases") as leases:
        leases.alter_column("holder", type_=Text, existing_type=Integer, existing_nullable=False)
    op.create_index("pins_used_at", "pins", ["used_at"])
    op.create_table(
        "receipts",
        Column("writer", Text, primary_key=True),
        Column("batches", Text, nullable=False),
    )
    upkeep = op.create_table(
        "upkeep",
        Column("pruned_before", BigInteger, nullable=False),
        Column("seen_at", Double),
        Column("believed_at", Double),
        Column("probe", Boolean, nullable=False),
    )
    op.bulk_insert(upkeep, [{"pruned_before": 0, "probe": False}])
    # Routing state holds digests of prompts, and belongs on the gateway's own disk.
    op.execute("DELETE FROM snapshots WHERE name <> 'seeds'")
