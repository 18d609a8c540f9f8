"""The tables as they stand after the last migration."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    UniqueConstraint,
    text,
)


class Count(BigInteger):
    """Tokens or billionths of a dollar: never negative, and small enough that sums fit 64 bits."""

    MAX = 10**13


class Seconds(Double[float]):
    """A duration or a Unix time: never negative, and small enough to be a date."""

    MAX = 10**11


Name = String(256)  # clients and hosts choose some names, so longer ones are clipped to this many bytes
Key = BigInteger().with_variant(Integer, "sqlite")  # only this spelling makes it SQLite's row id

metadata = MetaData()

# `id`, then one column for each field of Attempt.
attempts = Table(
    "attempts",
    metadata,
    Column("id", Key, primary_key=True),
    Column("request_id", Name, nullable=False),
    Column("number", Integer, nullable=False),
    Column("final", Boolean, nullable=False),
    Column("kind", Text, nullable=False),
    Column("started_at", Seconds, nullable=False),
    Column("tenant", Name),
    Column("format", Text, nullable=False),
    Column("model", Name, nullable=False),
    Column("served_model", Name),
    Column("provider", Name, nullable=False),
    Column("upstream", Name, nullable=False),
    Column("reason", Text, nullable=False),
    Column("edits", Text, nullable=False),
    Column("streamed", Boolean, nullable=False),
    Column("result", Text, nullable=False),
    Column("status", Integer),
    Column("error", Name),
    Column("ttft_s", Seconds),
    Column("duration_s", Seconds, nullable=False),
    Column("held_s", Seconds, nullable=False),
    Column("predicted_read_tokens", Count),
    Column("input_tokens", Count),
    Column("cache_read_tokens", Count),
    Column("cache_write_tokens", Count),
    Column("long_write_tokens", Count, nullable=False),
    Column("output_tokens", Count),
    Column("billed_nano_usd", Count),
    Column("computed_nano_usd", Count),
    Column("no_cache_nano_usd", Count),
    Column("unaided_nano_usd", Count),
    Column("rates", Text),
    Column("cause", Text),
    Column("change", Name),
    Column("location", Name),
    Column("char_offset", Integer),
    Column("ancestor_id", Name),
    Column("lost_tokens", Count),
    Column("lost_nano_usd", Count),
    Column("remedy", Text),
    Column("remedy_nano_usd", Count),
    Column("host_diagnosis", Name),
    Column("story", Text),
    UniqueConstraint("request_id", "number", name="attempts_request"),
    Index("attempts_started_at", "started_at"),
    # It is partial in PostgreSQL too, but to say so here would import that dialect for every command.
    Index("attempts_cause", "cause", "started_at", sqlite_where=text("cause IS NOT NULL")),
)

# The key, then one column for each of rollups.MEASURES. A sum is null until a value is known.
rollups = Table(
    "rollups",
    metadata,
    Column("span_s", Integer, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("tenant", Name, primary_key=True),  # empty for none, since a key cannot be null
    Column("model", Name, primary_key=True),
    Column("upstream", Name, primary_key=True),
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

# Like `rollups`, for the attempts that missed.
losses = Table(
    "losses",
    metadata,
    Column("span_s", Integer, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("tenant", Name, primary_key=True),
    Column("model", Name, primary_key=True),
    Column("upstream", Name, primary_key=True),
    Column("cause", Name, primary_key=True),
    Column("change", Name, primary_key=True),
    Column("location", Name, primary_key=True),
    Column("remedy", Name, primary_key=True),
    Column("requests", BigInteger),
    Column("lost_tokens", BigInteger),
    Column("lost_nano_usd", BigInteger),
    Column("remedy_nano_usd", BigInteger),
    sqlite_with_rowid=False,
)

pins = Table(
    "pins",
    metadata,
    Column("key", Key, primary_key=True, autoincrement=False),
    Column("upstream", Text, nullable=False),
    Column("tenant", Text),
    Column("used_at", Seconds, nullable=False),
    Index("pins_used_at", "used_at"),
)

# One column for each field of Lease.
leases = Table(
    "leases",
    metadata,
    Column("id", Name, primary_key=True),
    Column("owner", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("holder", Text, nullable=False),
    Column("api", Text, nullable=False),
    Column("provider", Text, nullable=False),
    Column("upstream", Text, nullable=False),
    Column("root", Text, nullable=False),
    Column("tenant", Text),
    Column("model", Text, nullable=False),
    Column("name", Text),
    Column("tokens", Count, nullable=False),
    Column("usd_per_hour", Double),
    Column("creation_usd", Double),
    Column("created_at", Seconds, nullable=False),
    Column("expires_at", Seconds, nullable=False),
    Column("last_used_at", Seconds, nullable=False),
    Column("ended_at", Seconds),
    Column("uses", Count, nullable=False),
    Column("booked_hours", Count, nullable=False),
)

snapshots = Table(
    "snapshots",
    metadata,
    Column("name", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

# One row for each process that has written.
receipts = Table(
    "receipts",
    metadata,
    Column("writer", Text, primary_key=True),
    Column("batches", Text, nullable=False),  # JSON: runs of their numbers
)

# One row.
upkeep = Table(
    "upkeep",
    metadata,
    Column("pruned_before", BigInteger, nullable=False),
    Column("seen_at", Seconds),  # the clock, when retention last looked
    Column("believed_at", Seconds),  # and as far as it trusted it
    Column("probe", Boolean, nullable=False),  # flipped, to learn whether writes succeed
)

# One row, written by the first migration.
secret = Table("secret", metadata, Column("value", LargeBinary, nullable=False))
