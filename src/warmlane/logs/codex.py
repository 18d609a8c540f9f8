"""Codex's rollouts: one JSON Lines file a session."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from warmlane.core.usage import Usage
from warmlane.logs.call import Call, project_of
from warmlane.logs.log import Log, Reader
from warmlane.logs.values import seconds
from warmlane.wire.values import Count

KINDS = ("session_meta", "turn_context", "event_msg", "response_item", "compacted")


class Counts(Struct, gc=False):
    input_tokens: Count  # cached ones included
    cached_input_tokens: Count = 0
    cache_write_input_tokens: Count = 0
    output_tokens: Count = 0  # reasoning included


class Total(Struct, gc=False):
    """A session's, which has no bound."""

    input_tokens: int
    cached_input_tokens: int = 0
    output_tokens: int = 0


class Info(Struct, gc=False):
    last_token_usage: Counts
    total_token_usage: Total | None = None


class Payload(Struct, gc=False):
    type: str | None = None
    id: str | int | None = None
    forked_from_id: str | None = None
    cwd: str | None = None
    model: str | None = None
    model_provider: str | None = None
    info: Info | None = None
    message: Any = None


class Line(Struct, gc=False):
    type: str
    timestamp: str | float | None = None
    payload: Payload | None = None


def claims(record: dict[str, Any]) -> bool:
    return record.get("type") in KINDS and "payload" in record


def read(log: Log) -> Iterable[Call]:
    session, model, compacted = Payload(id=str(log.path)), "", False
    total: Total | None = None
    latest: Call | None = None

    def take(line: Line) -> Call | None:
        nonlocal session, model, compacted, total, latest
        payload = line.payload or Payload()
        if line.type == "session_meta":
            session = payload
        elif line.type in ("turn_context", "token_usage_record"):  # a fork may compact before its first turn
            model = payload.model or model
        elif line.type == "compacted":
            compacted = True
            if latest and payload.message:  # a summary, which the last request asked for
                latest.compacts = True
        if payload.type != "token_count" or payload.info is None:
            return None
        counts, before, total = payload.info.last_token_usage, total, payload.info.total_token_usage
        if (total and total == before) or not counts.input_tokens:  # the event also carries rate limits
            return None
        if session.forked_from_id and not model:  # before any turn of its own, so it is the parent's
            return None
        is_first, compacted = compacted, False
        latest = Call(
            # A fork may open with its parent's events under new times, so only the totals identify them.
            id=f"{session.forked_from_id or session.id} {astuple(total) if total else line.timestamp}",
            at=seconds(line.timestamp),
            model=model,
            usage=Usage(*astuple(counts)),
            thread="",
            tenant=project_of(session.cwd),
            provider=session.model_provider,
            format="responses",
            compacted=is_first,
        )
        return latest

    return list(log.each(Line, take))


READER = Reader("Codex", claims, read, whole_threads=True)
