"""The first tables."""

import os

from alembic import op
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Integer,
    LargeBinary,
    String,
    Text,
    UniqueConstraint,
    text,
)

revision = "0001"
down_revision = None


def upgrade() -> None:
    key = BigInteger().with_variant(Integer, "sqlite")
    op.create_table(
        "attempts",
        Column("id", key, primary_key=True),
        Column("request_id", String(256), nullable=False),
        Column("number", Integer, nullable=False),
        Column("final", Boolean, nullable=False),
        Column("kind", Text, nullable=False),
        Column("started_at", Double, nullable=False),
        Column("tenant", String(256)),
        Column("format", Text, nullable=False),
        Column("model", String(256), nullable=False),
        Column("served_model", String(256)),
        Column("provider", String(256), nullable=False),
        Column("upstream", String(256), nullable=False),
        Column("reason", Text, nullable=False),
        Column("edits", Text, nullable=False),
        Column("streamed", Boolean, nullable=False),
        Column("result", Text, nullable=False),
        Column("status", Integer),
        Column("error", String(256)),
        Column("ttft_s", Double),
        Column("duration_s", Double, nullable=False),
        Column("held_s", Double, nullable=False),
        Column("predicted_read_tokens", BigInteger),
        Column("input_tokens", BigInteger),
        Column("cache_read_tokens", BigInteger),
        Column("cache_write_tokens", BigInteger),
        Column("long_write_tokens", BigInteger, nullable=False),
        Column("output_tokens", BigInteger),
        Column("billed_nano_usd", BigInteger),
        Column("computed_nano_usd", BigInteger),
        Column("no_cache_nano_usd", BigInteger),
        Column("unaided_nano_usd", BigInteger),
        Column("rates", Text),
        Column("cause", Text),
        Column("change", String(256)),
        Column("location", String(256)),
        Column("char_offset", Integer),
        Column("ancestor_id", String(256)),
        Column("lost_tokens", BigInteger),
        Column("lost_nano_usd", BigInteger),
        Column("remedy", Text),
        Column("remedy_nano_usd", BigInteger),
        Column("host_diagnosis", String(256)),
        Column("story", Text),
        UniqueConstraint("request_id", "number", name="attempts_request"),
    )
    op.create_index("attempts_started_at", "attempts", ["started_at"])
    missed = text("cause IS NOT NULL")
    op.create_index(
        "attempts_cause", "attempts", ["cause", "started_at"], sqlite_where=missed, postgresql_where=missed
    )
    op.create_table(
        "rollups",
        Column("span_s", Integer, primary_key=True),
        Column("start", BigInteger, primary_key=True),
        Column("tenant", String(256), primary_key=True),
        Column("model", String(256), primary_key=True),
        Column("upstream", String(256), primary_key=True),
        Column("attempts", BigInteger),
        Column("requests", BigInteger),
        Column("errors", BigInteger),
        Column("partial_attempts", BigInteger),
        Column("no_usage_attempts", BigInteger),
        Column("unpriced_attempts", BigInteger),
        Column("unreported_cache_attempts", BigInteger),
        Column("input_tokens", BigInteger),
        Column("cache_read_tokens", BigInteger),
        Column("cache_write_tokens", BigInteger),
        Column("output_tokens", BigInteger),
        Column("hit_tokens", BigInteger),
        Column("hit_or_miss_tokens", BigInteger),
        Column("billed_nano_usd", BigInteger),
        Column("computed_nano_usd", BigInteger),
        Column("no_cache_nano_usd", BigInteger),
        Column("saved_nano_usd", BigInteger),
        Column("added_nano_usd", BigInteger),
        Column("ping_nano_usd", BigInteger),
        Column("rent_nano_usd", BigInteger),
        Column("lost_nano_usd", BigInteger),
        Column("warm_streams", BigInteger),
        Column("warm_ttft_ms", BigInteger),
        Column("cold_streams", BigInteger),
        Column("cold_ttft_ms", BigInteger),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "losses",
        Column("span_s", Integer, primary_key=True),
        Column("start", BigInteger, primary_key=True),
        Column("tenant", String(256), primary_key=True),
        Column("model", String(256), primary_key=True),
        Column("upstream", String(256), primary_key=True),
        Column("cause", String(256), primary_key=True),
        Column("change", String(256), primary_key=True),
        Column("location", String(256), primary_key=True),
        Column("remedy", String(256), primary_key=True),
        Column("requests", BigInteger),
        Column("lost_tokens", BigInteger),
        Column("lost_nano_usd", BigInteger),
        Column("remedy_nano_usd", BigInteger),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "pins",
        Column("key", key, primary_key=True, autoincrement=False),
        Column("upstream", Text, nullable=False),
        Column("tenant", Text),
        Column("used_at", Double, nullable=False),
    )
    op.create_table(
        "leases",
        Column("id", String(256), primary_key=True),
        Column("owner", Text, nullable=False),
        Column("state", Text, nullable=False),
        Column("holder", Integer, nullable=False),
        Column("api", Text, nullable=False),
        Column("provider", Text, nullable=False),
        Column("upstream", Text, nullable=False),
        Column("root", Text, nullable=False),
        Column("tenant", Text),
        Column("model", Text, nullable=False),
        Column("name", Text),
        Column("tokens", BigInteger, nullable=False),
        Column("usd_per_hour", Double),
        Column("creation_usd", Double),
        Column("created_at", Double, nullable=False),
        Column("expires_at", Double, nullable=False),
        Column("last_used_at", Double, nullable=False),
        Column("ended_at", Double),
        Column("uses", BigInteger, nullable=False),
        Column("booked_hours", BigInteger, nullable=False),
    )
    op.create_table(
        "snapshots",
        Column("name", Text, primary_key=True),
        Column("data", LargeBinary, nullable=False),
    )
    secret = op.create_table("secret", Column("value", LargeBinary, nullable=False))
    op.bulk_insert(secret, [{"value": os.urandom(32)}])
