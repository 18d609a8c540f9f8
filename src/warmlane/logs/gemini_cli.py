"""Gemini CLI's chats: one JSON document a session, or JSON Lines in later versions."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, field

from warmlane.core.usage import Usage
from warmlane.logs.call import Call
from warmlane.logs.log import Log, Reader
from warmlane.logs.values import seconds
from warmlane.wire.values import Count


class Counts(Struct, gc=False):
    input: Count  # cached ones included
    cached: Count = 0
    output: Count = 0
    thoughts: Count = 0  # billed as output, and not counted in it
    tool: Count = 0  # likewise, as input


class Entry(Struct):
    """A message, or a session or an update that holds some."""

    id: str | None = None
    timestamp: str | float | None = None
    model: str | None = None
    tokens: Counts | None = None
    messages: "list[Entry]" = []
    update: "Entry | None" = field(name="$set", default=None)


def claims(record: dict[str, Any]) -> bool:
    session = "sessionId" in record and ("projectHash" in record or "messages" in record)
    return (session and "model" not in record) or record.get("type") == "gemini"


def read(log: Log) -> Iterable[Call]:
    calls: dict[str, Call] = {}  # a message is written again as it grows

    def take(entry: Entry) -> None:
        for message in (entry.update or entry).messages:
            take(message)
        if counts := entry.tokens:
            name = f"{entry.id} {entry.timestamp}"
            calls[entry.id or name] = Call(
                id=name,
                at=seconds(entry.timestamp),
                model=entry.model or "",
                usage=Usage(counts.input + counts.tool, counts.cached, 0, counts.output + counts.thoughts),
                thread="",
                provider="gemini",
                format="gemini",
            )

    return [*log.each(Entry, take), *calls.values()]


READER = Reader("Gemini CLI", claims, read, whole_threads=True)
