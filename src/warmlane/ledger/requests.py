"""One request's story, from its rows."""

import re
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, Row

from warmlane.core.attempt import Attempt
from warmlane.core.figures import when
from warmlane.core.fixes import fix_for
from warmlane.core.money import Rates
from warmlane.core.story import Story, read_story
from warmlane.ledger.retention import pruned_before
from warmlane.ledger.rows import storable_text
from warmlane.ledger.schema import attempts
from warmlane.ledger.selection import usd

TO_THE_MINUTE = "%Y-%m-%d %H:%M UTC"
REASONS = {
    "only": "it is the only upstream",
    "pinned": "it holds state that the request depends on",
    "warm": "it served this conversation's last turn",
    "shared_prefix": "it holds a prefix that the request shares with others",
    "least_loaded": "it had the least load and the fewest conversations",
    "cheapest": "the conversation is expected to cost least there",
    "fastest": "it is expected to answer soonest",
    "spilled": "the wait at your own replicas was too long",
    "trial": "it did badly before, and is getting another try",
    "failover": "the upstreams before it failed",
    "retry": "it was worth another try",
}


class RequestStory(Struct, kw_only=True):
    request_id: str
    cause: str | None  # None for a full hit
    change: str | None
    location: str | None
    offset: int | None
    fix: str | None
    lost_tokens: int | None
    lost_usd: float | None
    host_diagnosis: str | None
    ancestor_id: str | None
    upstream: str
    why: str | None
    edits: list[str]
    expected_read_tokens: int | None
    cache_read_tokens: int | None
    cost_usd: float | None
    cost_basis: str | None
    no_cache_cost_usd: float | None
    final: Attempt
    attempts: list[Attempt]
    plan: Story | None


def read_request(connection: Connection, request_id: str) -> RequestStory | None:
    request_id = storable_text(request_id, None)
    query = attempts.select().where(attempts.c.request_id == request_id).order_by(attempts.c.number)
    if not (rows := [attempt_of(row) for row in connection.execute(query)]):
        return None
    final = next((row for row in rows if row.final), rows[-1])
    plan = read_story(final.story) if final.story else None
    for row in rows:
        row.story = None
    billed = final.billed_nano_usd is not None
    cost_usd = usd(final.billed_nano_usd if billed else final.computed_nano_usd)
    return RequestStory(
        request_id=request_id,
        cause=final.cause,
        change=final.change,
        location=final.location,
        offset=final.char_offset,
        fix=fix_for(final.cause, final.change),
        lost_tokens=final.lost_tokens,
        lost_usd=usd(final.lost_nano_usd),
        host_diagnosis=final.host_diagnosis,
        ancestor_id=final.ancestor_id,
        upstream=final.upstream,
        why=REASONS.get(final.reason),
        edits=final.edits.split(",") if final.edits else [],
        expected_read_tokens=final.predicted_read_tokens,
        cache_read_tokens=final.cache_read_tokens,
        cost_usd=cost_usd,
        cost_basis=None if cost_usd is None else "billed" if billed else "computed",
        no_cache_cost_usd=usd(final.no_cache_nano_usd),
        final=final,
        attempts=rows,
        plan=plan,
    )


def why_missing(connection: Connection | None, request_id: str) -> str:
    """A sentence on an id that has no row."""
    unwritten = "A row is written when its reply ends."
    if not (connection and (horizon := pruned_before(connection))):
        return unwritten
    deleted = f"Rows from before {when(horizon, TO_THE_MINUTE)} are deleted (server.retention_days)"
    if not re.fullmatch("[0-9a-f]{24}", request_id):
        return f"{unwritten} {deleted}."
    if (made_at := int(request_id[:12], 16) / 1000) >= horizon:  # a request's id starts with its time
        return unwritten
    return f"{deleted}, and this id dates from {when(made_at, TO_THE_MINUTE)}. Reports still count them."


def attempt_of(row: Row[Any]) -> Attempt:
    fields = {name: getattr(row, name) for name in Attempt.__struct_fields__}
    fields["rates"] = row.rates and msgspec.json.decode(row.rates, type=Rates)
    return Attempt(**fields)
