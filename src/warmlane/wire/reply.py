"""Reading a reply as it passes by, wherever its chunks happen to be cut."""

import json
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import msgspec

from warmlane.core.errors import InputError
from warmlane.wire import objects
from warmlane.wire.document import Document
from warmlane.wire.errors import note_error
from warmlane.wire.format import Tally, WireFormat
from warmlane.wire.pieces import as_list
from warmlane.wire.values import at

MAX_HELD_BYTES = 64 * 2**20
MAX_OBJECTS = 10_000  # that one reply names as new
EVENT_ENDS = (b"\n\n", b"\n\r\n")

_EVENTS = re.compile(rb"(?:(?<=\n\n)|(?<=\n\r\n))").split
_LAST_EVENT = re.compile(
    rb'\[DONE\]\s*$|"message_stop"|"response\.(?:completed|incomplete)"|"finishReason"'
).search
_decode = msgspec.json.Decoder().decode


class Reader(ABC):
    started = True  # output has begun
    _newest = b""  # of a stream's events

    def __init__(self) -> None:
        self._held = bytearray()
        self.whole = b""  # once finished, a reply that was not a stream

    def feed(self, chunk: bytes) -> bytes:
        """Take the next chunk, and return what the client should get now."""
        if len(self._held) < MAX_HELD_BYTES:
            self._held += chunk
        return chunk

    def has_ended(self) -> bool:
        return bool(_LAST_EVENT(self._newest))

    @abstractmethod
    def finish(self) -> bytes:
        """Draw conclusions, and return anything that the client is still owed."""


class ObjectReader(Reader):
    """Finds the id of what a relayed call created: a file, a batch, a conversation."""

    def __init__(self, made: list[int]) -> None:
        super().__init__()
        self._made = made

    def finish(self) -> bytes:
        self.whole = bytes(self._held)
        with suppress(InputError, RecursionError):
            reply = Document(self.whole)
            names = (reply.get("id"), reply.get("name"), at(reply.get("file"), "name"))
            self._made += [objects.id_key(name) for name in names if isinstance(name, str)][:1]
        return b""


class WholeReader(Reader):
    """Reads one JSON value: a whole reply, or the array that Gemini streams without `alt=sse`."""

    def __init__(self, wire: WireFormat, tally: Tally, *, keeps_objects: bool) -> None:
        super().__init__()
        self.wire, self.tally = wire, tally
        tally.keeps_objects = keeps_objects

    def finish(self) -> bytes:
        self.whole = bytes(self._held)
        self._read_rest(self.whole)
        self._held.clear()
        self.wire.count(self.tally)
        usage, reporting = self.tally.outcome.usage, self.tally.reporting
        if reporting.reads == "never":
            usage.read_tokens = usage.read_tokens or None
        elif reporting.reads == "always" and usage.input_tokens is not None:
            usage.read_tokens = usage.read_tokens or 0
        if usage.read_tokens is not None:
            usage.write_tokens = usage.write_tokens or 0
        if not reporting.states_cost:
            usage.stated_usd = None
        return b""

    def _read_rest(self, rest: bytes) -> None:
        self._note(rest)

    def _note(self, payload: bytes) -> list[dict[str, Any]]:
        value = _parsed(payload)
        events = [value] if type(value) is dict else [each for each in as_list(value) if type(each) is dict]
        for event in events:
            self.wire.note(self.tally, event)
            note_error(self.tally.outcome, event)
        if self.tally.keeps_objects:
            if b"ignature" in payload or b"encrypted" in payload or b"redacted" in payload:
                self.tally.made += objects.sealed_in(payload)
            del self.tally.made[MAX_OBJECTS:]
        return events


class StreamReader(WholeReader):
    """Reads server-sent events. Most are only searched, never parsed."""

    started = False

    def __init__(self, wire: WireFormat, tally: Tally, *, keeps_objects: bool) -> None:
        super().__init__(wire, tally, keeps_objects=keeps_objects)
        self._is_notable, self._repeated, self._latest = wire.notable.search, wire.repeated, b""

    def feed(self, chunk: bytes) -> bytes:
        events = self._events(chunk)
        if self._is_notable(events):
            self._read(events)
        elif self._repeated and self._repeated in events:
            self._latest = events
        return chunk

    def _events(self, chunk: bytes) -> bytes:
        """The events that this chunk completes. A begun one is held for later."""
        self._newest = events = (
            chunk if not self._held and chunk.endswith(EVENT_ENDS) else self._joined(chunk)
        )
        if not self.started and self.wire.token.search(events):
            self.started = True
        return events

    def _joined(self, chunk: bytes) -> bytes:
        held, searched = self._held, max(0, len(self._held) - 3)
        held += chunk
        ends = [found + len(end) for end in EVENT_ENDS if (found := held.rfind(end, searched)) >= 0]
        cut = max(ends, default=len(held) if len(held) > MAX_HELD_BYTES else 0)
        events = bytes(held[:cut])
        del held[:cut]
        return events

    def _read(self, events: bytes) -> None:
        for event in split_events(events):
            if notable := self._is_notable(event):
                self._note(data_of(event))
            if self._repeated and self._repeated in event:
                self._latest = b"" if notable else event

    def _read_rest(self, rest: bytes) -> None:
        self._read(rest)
        if self._repeated and self._latest:
            self._note(data_of([each for each in split_events(self._latest) if self._repeated in each][-1]))


def _parsed(payload: bytes) -> object:
    try:
        try:
            return _decode(payload)
        except ValueError:  # half an emoji, or an infinite log probability, should not cost us the usage
            return json.loads(payload.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return None


def split_events(events: bytes) -> list[bytes]:
    if b"\r" in events:
        return [event for event in _EVENTS(events) if event]
    *whole, rest = events.split(b"\n\n")
    return [event + b"\n\n" for event in whole] + ([rest] if rest else [])


def data_of(event: bytes) -> bytes:
    return b"\n".join([line[5:] for line in event.splitlines() if line.startswith(b"data:")])
