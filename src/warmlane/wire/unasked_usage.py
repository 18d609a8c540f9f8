"""Getting usage from a chat stream whose client did not ask for it, without the client noticing."""

import re

import msgspec

from warmlane.core.errors import InputError
from warmlane.wire.document import Document, with_members
from warmlane.wire.format import Request
from warmlane.wire.pieces import as_list
from warmlane.wire.reply import EVENT_ENDS, StreamReader, data_of, split_events

# With `include_usage`, OpenAI adds a null to every chunk.
_NULL_USAGE = re.compile(rb',\s?"usage":\s?null|"usage":\s?null,\s?').sub
_FINISHES = re.compile(rb'"finish_reason":\s?"').search
_NEEDS_A_LOOK = re.compile(
    rb'"(?:finish_reason":\s?"|usage"|error"|timings"|(?:thought_)?signature"|reasoning\.encr)'
).search
# Engines put these on whichever chunk is last, so asking for usage moves them to the one that we drop.
LAST_CHUNK_FIELDS = ("system_fingerprint", "timings")


def lacks_usage(request: Request) -> bool:
    if not request.streamed or request.prompt.format not in ("chat", "completions"):
        return False
    options = request.document.get("stream_options")
    return options is None or (isinstance(options, dict) and not options.get("include_usage"))


def asking_for_usage(document: Document) -> dict[str, bytes]:
    return {"stream_options": with_members(document.fields.get("stream_options"), {"include_usage": b"true"})}


class UsageHidingReader(StreamReader):
    _finishing = b""  # held until the next event shows whether it was the last

    def feed(self, chunk: bytes) -> bytes:
        self._newest = events = (
            self._complete(chunk) if self._held or not chunk.endswith(EVENT_ENDS) else chunk
        )
        if not self.started and self.wire.token.search(events):
            self.started = True
        # The commonest spelling first, since it is on every chunk of OpenAI's.
        events = events.replace(b',"usage":null', b"")
        if not self._finishing and not _NEEDS_A_LOOK(events):
            return events
        return b"".join([self._pass(event) for event in split_events(_NULL_USAGE(b"", events))])

    def finish(self) -> bytes:
        rest = self._pass(_NULL_USAGE(b"", bytes(self._held))) + self._finishing
        self._held.clear()
        self._finishing = b""
        return rest + super().finish()

    def _pass(self, event: bytes) -> bytes:
        finishing, self._finishing = self._finishing, b""
        noted = self._note(data_of(event)) if self._is_notable(event) else []
        if (
            noted
            and noted[0].get("usage")
            and _says_nothing(noted[0].get("choices"))
            and "error" not in noted[0]
        ):
            moved = {name: noted[0][name] for name in LAST_CHUNK_FIELDS if noted[0].get(name)}
            return _with_fields(finishing, moved) if finishing else b""
        if _FINISHES(event):
            self._finishing = event
            return finishing
        return finishing + event


def _says_nothing(choices: object) -> bool:
    return all(
        isinstance(choice, dict) and not any(value for name, value in choice.items() if name != "index")
        for choice in as_list(choices)
    )


def _with_fields(event: bytes, fields: dict[str, object]) -> bytes:
    lacking = {k: msgspec.json.encode(value) for k, value in fields.items() if f'"{k}"'.encode() not in event}
    data = data_of(event)
    try:
        return event.replace(data, with_members(data, lacking), 1) if lacking else event
    except InputError:
        return event
