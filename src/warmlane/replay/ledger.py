"""A trace from a ledger. It holds no prompts, so what they share is rebuilt from their counts."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

from sqlalchemy import Row, select

from warmlane.core.errors import InputError
from warmlane.core.figures import when
from warmlane.core.story import read_story
from warmlane.ledger import Selection
from warmlane.ledger.database import Location, locate, reading
from warmlane.ledger.retention import pruned_before
from warmlane.ledger.schema import attempts
from warmlane.replay.recording import Recording, Request
from warmlane.replay.traces import MAX_SEGMENT_BLOCKS, Trace, Turn, spans_of

log = logging.getLogger(__name__)

BLOCK_TOKENS = 64
MAX_TOKENS = 2**23
OPEN_CONVERSATIONS = 256  # of one tenant and model, among which a request's parent is looked for
SLACK_TOKENS = 256  # hosts round their counts down
COLUMNS = (
    *("request_id", "started_at", "held_s", "tenant", "model", "input_tokens", "output_tokens"),
    *("cache_read_tokens", "predicted_read_tokens", "cause", "ancestor_id", "lost_tokens", "story"),
)


@dataclass(eq=False, slots=True)
class _Seen:
    request: Request
    head_tokens: int  # as estimated, which tells system prompts apart


def read_ledger(location: Location, selection: Selection) -> Recording:
    column = attempts.c
    query = (
        select(*(column[name] for name in COLUMNS))
        .where(column.kind == "request", column.final, column.result == "ok", *selection.of_attempts())
        .where(column.input_tokens.between(1, MAX_TOKENS))
        .order_by(column.started_at - column.held_s, column.id)
    )
    with reading(location) as connection:
        requests = list(_rebuilt(iter(connection.execute(query)))) if connection else []
        horizon = pruned_before(connection) if connection else 0
    gone = None
    if max(selection.since or 0, 0) < horizon:
        gone = f"rows from before {when(horizon, '%Y-%m-%d %H:%M UTC')} are deleted (server.retention_days)"
    if not requests:
        which = "" if selection == Selection() else " that match these filters"
        raise InputError(
            f"the ledger {locate(location).label} has no answered requests with token counts{which}; "
            + (gone or "name a trace")
        )
    if gone:
        log.warning("%s, so the replay starts there", gone)
    return Recording("ledger", requests, partial(_trace, requests))


def _rebuilt(rows: Iterator[Row[Any]]) -> Iterator[Request]:
    by_id: dict[str, _Seen] = {}
    tips: defaultdict[tuple[str | None, str], list[_Seen]] = defaultdict(list)  # oldest first
    next_id = 0
    for row in rows:
        story = read_story(row.story) if row.story else None
        head, recent, shared = story.head_tokens if story else 0, tips[row.tenant, row.model], _shared(row)
        parent = by_id.get(row.ancestor_id) or _likeliest(recent, shared, head)
        runs: list[range] = []
        if parent:
            before = parent.request.input_tokens
            runs = _first(parent.request.runs, min(shared, before) // BLOCK_TOKENS)
            if shared >= before - SLACK_TOKENS and parent in recent:
                recent.remove(parent)
        blocks = -(-row.input_tokens // BLOCK_TOKENS)
        if new := blocks - sum(map(len, runs)):
            runs.append(range(next_id, next_id := next_id + new))
        request = Request(
            at=row.started_at - row.held_s,
            runs=runs,
            block_tokens=BLOCK_TOKENS,
            input_tokens=row.input_tokens,
            output_tokens=min(row.output_tokens or 0, MAX_TOKENS),
            model=row.model,
            head_blocks=min(blocks, head * row.input_tokens // max(1, story.tokens) // BLOCK_TOKENS)
            if story
            else 0,
        )
        by_id[row.request_id] = seen = _Seen(request, head)
        recent.append(seen)
        del recent[:-OPEN_CONVERSATIONS]
        yield request


def _shared(row: Row[Any]) -> int:
    """The tokens that an earlier prompt had too, whether or not the host found them."""
    shared: int
    if row.cache_read_tokens is None:
        shared = row.predicted_read_tokens or (row.input_tokens if row.ancestor_id else 0)
    elif (row.cause or "").endswith("_changed"):  # no routing or marker would have saved these
        shared = row.cache_read_tokens
    else:
        shared = row.cache_read_tokens + (row.lost_tokens or 0)
    return min(shared, int(row.input_tokens))


def _likeliest(recent: list[_Seen], shared: int, head_tokens: int) -> _Seen | None:
    """A hit's row names no ancestor, so take the latest prompt whose length fits best."""

    def misfit(seen: _Seen) -> tuple[bool, bool, int]:
        spare = seen.request.input_tokens - shared
        return seen.head_tokens != head_tokens, spare < -BLOCK_TOKENS, abs(spare)

    return min(reversed(recent), key=misfit, default=None) if shared else None


def _first(runs: list[range], blocks: int) -> list[range]:
    kept = []
    for run in runs:
        if blocks <= 0:
            break
        kept.append(run if len(run) <= blocks else run[:blocks])
        blocks -= len(run)
    return kept


def _trace(requests: list[Request]) -> Trace:
    """Blocks that always go together become one segment."""
    edges = {edge for each in requests for run in each.runs for edge in (run.start, run.stop)}
    edges |= {head[-1].stop for each in requests if (head := _first(each.runs, each.head_blocks))}
    cuts = sorted(edges.union(range(0, max(edges), MAX_SEGMENT_BLOCKS)))
    turns = []
    for each in requests:
        spans = list(spans_of([(run.start, len(run)) for run in each.runs], cuts))
        ends = list(accumulate((stop - start) * BLOCK_TOKENS for start, stop in spans))
        head_segments = sum(end <= each.head_blocks * BLOCK_TOKENS for end in ends)
        ends[-1] = each.tokens
        turns.append(Turn(each.at, [start for start, _ in spans], ends, each.output_tokens, head_segments))
    return Trace(turns, [])
