"""The smallest streamed request of each format, for measuring a host's cache."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from warmlane.core.contract import Format
from warmlane.wire.document import Document, spliced
from warmlane.wire.pieces import as_list
from warmlane.wire.router import pinning

ROOMY_OUTPUT = 16  # the least that Responses takes

_PATHS = {"chat": "chat/completions"}
_REPLAY_HEADERS = (
    "x-openrouter-cache-status",
    "cf-aig-cache-status",
    "helicone-cache",
    "x-portkey-cache-status",
)


class Style(Struct, frozen=True, kw_only=True):
    """How one host likes to be asked."""

    format: Format
    model: str
    marked: bool = False  # a cache marker ends the prefix
    host: str | None = None  # behind a router
    vertex: bool = False  # the model is in the path, under its publisher
    limit_field: str = "max_tokens"  # of chat; some hosts silently ignore the newer name
    limit: int = 1
    asks_usage: bool = True

    def relaxed(self, complaint: str) -> "Style | None":
        """The style to try after a refusal in these words, if they are about our options."""
        complaint = complaint.lower()
        if (
            self.format == "chat"
            and self.limit_field == "max_tokens"
            and "max_completion_tokens" in complaint
        ):
            return replace(self, limit_field="max_completion_tokens")
        if self.asks_usage and "stream_options" in complaint:
            return replace(self, asks_usage=False)
        if self.limit < ROOMY_OUTPUT and any(n in complaint for n in ("max_tokens", "max_completion_tokens")):
            return replace(self, limit=ROOMY_OUTPUT)
        return None


def path(style: Style) -> str:
    """The path and query, under the API's version."""
    model = quote(style.model.removeprefix("models/"), safe="/@")
    if style.format == "gemini":
        return f"{'/publishers/google' if style.vertex else ''}/models/{model}:streamGenerateContent?alt=sse"
    if style.format == "messages" and style.vertex:
        return f"/publishers/anthropic/models/{model}:streamRawPredict"
    return "/" + _PATHS.get(style.format, style.format)


def headers(style: Style) -> dict[str, str]:
    versioned = style.format == "messages" and not style.vertex
    return {"content-type": "application/json"} | ({"anthropic-version": "2023-06-01"} if versioned else {})


def body(style: Style, prefix: str, turns: Sequence[str]) -> bytes:
    """`prefix` is the system prompt, and `turns` are the user's and the model's, one after the other."""
    plain = msgspec.json.encode(_fields(style, prefix, turns))
    if style.host is None:
        return plain
    document = Document(plain)
    return spliced(plain, document.put(pinning(document, style.host)))


def _fields(style: Style, prefix: str, turns: Sequence[str]) -> dict[str, Any]:
    common = {"model": style.model, "stream": True}
    usage = {"stream_options": {"include_usage": True}} if style.asks_usage else {}
    messages = [{"role": "assistant" if i % 2 else "user", "content": text} for i, text in enumerate(turns)]

    def system(kind: str) -> object:
        marked = [{"type": kind, "text": prefix, "cache_control": {"type": "ephemeral"}}]
        return marked if style.marked else prefix

    match style.format:
        case "chat":
            messages_ = [{"role": "system", "content": system("text")}, *messages]
            return common | usage | {style.limit_field: style.limit, "messages": messages_}
        case "completions":
            return common | usage | {"max_tokens": style.limit, "prompt": "\n".join([prefix, *turns, ""])}
        case "responses":
            items = [{"role": "system", "content": system("input_text")}, *map(_as_item, messages)]
            return common | {"max_output_tokens": ROOMY_OUTPUT, "store": False, "input": items}
        case "messages":
            if style.vertex:
                common = {"anthropic_version": "vertex-2023-10-16", "stream": True}
            return common | {"max_tokens": style.limit, "system": system("text"), "messages": messages}
        case "gemini":
            return {
                "systemInstruction": {"parts": [{"text": prefix}]},
                "contents": [
                    {"role": "model" if i % 2 else "user", "parts": [{"text": text}]}
                    for i, text in enumerate(turns)
                ],
                "generationConfig": {"maxOutputTokens": style.limit},
            }


def _as_item(message: dict[str, str]) -> dict[str, Any]:
    """llama.cpp takes the model's turn in no shorter spelling."""
    if message["role"] == "user":
        return message
    return {**message, "type": "message", "content": [{"type": "output_text", "text": message["content"]}]}


def complaint_in(reply: bytes) -> str:
    """A host's own words about an error. They may quote the key."""
    with suppress(ValueError, RecursionError):
        for value in as_list(msgspec.json.decode(reply)):
            for name in ("error", "message", "detail"):
                value = value.get(name, value) if isinstance(value, dict) else value
            if isinstance(value, str):
                return value
    return reply.decode(errors="replace")


def is_replay(reply_headers: Mapping[str, str]) -> bool:
    """Whether a response cache says that it answered in place of the model."""
    return any("hit" in reply_headers.get(name, "").lower() for name in _REPLAY_HEADERS)
