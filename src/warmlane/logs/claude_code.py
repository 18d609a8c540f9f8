"""Claude Code's transcripts: one JSON Lines file for each session and each subagent."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from warmlane.core.usage import Usage
from warmlane.logs.call import Call, project_of
from warmlane.logs.log import Log, Reader
from warmlane.logs.values import seconds
from warmlane.wire.messages import Counts, tier_of, usage_of

BOOKKEEPING = ("summary", "file-history-snapshot")  # these name no session


class Reason(Struct, gc=False):
    type: str | None = None


class Diagnostics(Struct, gc=False):
    cache_miss_reason: Reason | None = None


class Message(Struct, gc=False):
    id: str | None = None
    model: str = ""
    usage: Counts | None = None
    diagnostics: Diagnostics | None = None


class Line(Struct, gc=False, rename="camel"):
    type: str
    subtype: str | None = None
    timestamp: str | float | None = None
    session_id: str = ""
    request_id: str | None = None
    agent_id: str | None = None
    is_sidechain: bool | None = None
    is_compact_summary: bool | None = None
    cwd: str | None = None
    message: Message | str | None = None


def claims(record: dict[str, Any]) -> bool:
    kind = record.get("type")
    turn = kind in ("user", "assistant") and isinstance(record.get("message"), dict)
    return turn or kind in BOOKKEEPING or ("sessionId" in record and bool(kind) and "messageId" not in record)


def read(log: Log) -> Iterable[Call]:
    calls: dict[str, Call] = {}
    compacted: set[str] = set()

    def take(line: Line) -> Call | None:
        message = line.message
        counts = message.usage if isinstance(message, Message) else None
        if counts is None and line.type != "assistant":
            if line.is_compact_summary or line.subtype == "compact_boundary":
                compacted.add(_thread(line))
            return None
        if isinstance(message, Message) and message.model == "<synthetic>":  # made up by the client
            return None
        if not isinstance(message, Message) or counts is None:
            raise ValueError("a reply with no `message.usage`")
        name = message.id or line.request_id or f"{line.session_id} {line.timestamp}"
        # A reply is logged once for each content block, and its output count grows as it streams.
        call = known = calls.get(name)
        if call is None:
            thread = _thread(line)
            call = calls[name] = Call(
                id=name,
                at=seconds(line.timestamp),
                model=message.model,
                usage=_usage(counts),
                thread=thread,
                tenant=project_of(line.cwd),
                format="messages",
                service_tier=tier_of(counts),
                compacted=thread in compacted,
            )
            compacted.discard(thread)
        elif call.usage and (counts.output_tokens or 0) > (call.usage.output_tokens or 0):
            call.usage = _usage(counts)
        if message.diagnostics and message.diagnostics.cache_miss_reason:
            call.diagnosis = message.diagnostics.cache_miss_reason.type
        return None if known else call

    return [call for call in list(log.each(Line, take)) if call.usage and call.usage.input_tokens]


def _thread(line: Line) -> str:
    return f"{line.session_id}/{line.agent_id}" if line.is_sidechain else line.session_id


def _usage(counts: Counts) -> Usage:
    if counts.input_tokens is None:
        raise ValueError("a reply with no `message.usage.input_tokens`")
    usage = usage_of(counts)
    usage.read_tokens, usage.write_tokens = usage.read_tokens or 0, usage.write_tokens or 0
    return usage


READER = Reader("Claude Code", claims, read, whole_threads=True)
