"""Getting usage from a chat stream whose client did not ask for it, without the client noticing."""

import json
import re
from collections.abc import Callable

from warmlane.core.errors import InputError
from warmlane.wire.chat import NOTABLE_KEYS
from warmlane.wire.document import Document, Splice, spliced
from warmlane.wire.format import Request
from warmlane.wire.members import extended
from warmlane.wire.pieces import as_list
from warmlane.wire.reply import StreamReader, data_of, split_events

# With `include_usage`, OpenAI adds a null to every chunk. Where no bracket follows, it is the chunk's own.
_USUAL_NULL = re.compile(rb',"usage":null(?=[^][{}\n]*+\}\n\n)').sub
_ANY_NULL = re.compile(rb'"usage"\s*:\s*null').search
_FINISHES = re.compile(rb'"finish_reason":\s?"').search
_NEEDS_A_LOOK = re.compile(rb'"(?:finish_reason":\s?"|usage"|%s)' % NOTABLE_KEYS).search
# Engines put these on whichever chunk is last, so asking for usage moves them to the one that we drop.
LAST_CHUNK_FIELDS = ("system_fingerprint", "timings")


def lacks_usage(request: Request) -> bool:
    if not request.streamed or request.prompt.format not in ("chat", "completions"):
        return False
    options = request.document.get("stream_options")
    return options is None or (isinstance(options, dict) and not options.get("include_usage"))


def asking_for_usage(document: Document) -> dict[str, bytes]:
    return extended(document, "stream_options", {"include_usage": b"true"})


class UsageHidingReader(StreamReader):
    _finishing = b""  # held until the next event shows whether it was the last

    def feed(self, chunk: bytes) -> bytes:
        plain = _USUAL_NULL(b"", events := self._events(chunk))
        if not self._finishing and not _NEEDS_A_LOOK(plain):
            return plain
        return b"".join(map(self._pass, split_events(events)))

    def finish(self) -> bytes:
        rest = self._pass(bytes(self._held)) + self._finishing
        self._held.clear()
        self._finishing = b""
        return rest + super().finish()

    def _pass(self, event: bytes) -> bytes:
        # Spare blank lines are no event. They go first, wherever the chunks happen to be cut.
        text = event.lstrip(b"\r\n")
        return event[: len(event) - len(text)] + (text and self._pass_event(text))

    def _pass_event(self, event: bytes) -> bytes:
        finishing, self._finishing = self._finishing, b""
        if b'"usage"' not in (plain := _USUAL_NULL(b"", event)):  # else the null may be hiding an earlier one
            event = plain
        noted = self._note(data_of(event)) if self._is_notable(event) else []
        chunk = noted[0] if len(noted) == 1 else {}
        if chunk.get("usage") and _says_nothing(chunk.get("choices")) and "error" not in chunk:
            moved = {
                name: json.dumps(chunk[name], separators=(",", ":")).encode()
                for name in LAST_CHUNK_FIELDS
                if chunk.get(name)
            }
            return (
                _edited(finishing, lambda data: _lacking(data, moved)) if finishing and moved else finishing
            )
        if _ANY_NULL(event):
            event = _edited(event, _null_usage)
        if _FINISHES(event):
            self._finishing = event
            return finishing
        return finishing + event


def _says_nothing(choices: object) -> bool:
    return all(
        isinstance(choice, dict) and not any(value for name, value in choice.items() if name != "index")
        for choice in as_list(choices)
    )


def _edited(event: bytes, edit: Callable[[Document], list[Splice]]) -> bytes:
    data = data_of(event)
    try:
        return event.replace(data, spliced(data, edit(Document(data))), 1)
    except InputError:
        return event


def _lacking(data: Document, members: dict[str, bytes]) -> list[Splice]:
    return data.put({name: value for name, value in members.items() if name not in data.fields})


def _null_usage(data: Document) -> list[Splice]:
    is_null = bytes(data.fields.get("usage", b"")) == b"null"
    return data.remove(["usage"]) if is_null and len(data.fields) > 1 else []
