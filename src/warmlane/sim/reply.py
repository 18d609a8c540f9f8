"""An HTTP reply as a value, ready for the server to pace and send."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from warmlane.sim.errors import ErrorStyle, Json, Refused
from warmlane.sim.host import Host, Result


@dataclass(slots=True)
class Reply:
    chunks: Sequence[bytes]
    status: int = 200
    content_type: str = "application/json"
    headers: dict[str, str] = field(default_factory=dict)
    error: bytes = b""  # how this format ends a 200 that went wrong
    preamble: bytes | None = None  # if not None, the headers and this go out before the prompt is computed
    work: tuple[Host, Result] | None = None  # the inference behind it, which sets its pace

    @property
    def streamed(self) -> bool:
        return self.content_type == "text/event-stream"

    @classmethod
    def of(cls, body: Json) -> "Reply":
        return cls([msgspec.json.encode(body)])

    @classmethod
    def refusing(cls, refused: Refused, style: ErrorStyle) -> "Reply":
        body = msgspec.json.encode(refused.body(style))
        return cls([body], refused.status, headers=refused.headers(style))


def data(value: Json, end: bytes = b"\n\n") -> bytes:
    """A server-sent event with no name."""
    return b"data: %s%s" % (msgspec.json.encode(value), end)


def event(value: Json) -> bytes:
    """A server-sent event named after its type."""
    return b"event: %s\n%s" % (value["type"].encode(), data(value))
