"""Which paths are inference, and in which format."""

import re
from functools import lru_cache
from typing import cast
from urllib.parse import quote, unquote

from msgspec import Struct

from warmlane.core.contract import Format
from warmlane.wire.chat import Chat
from warmlane.wire.completions import Completions
from warmlane.wire.document import Document
from warmlane.wire.format import WireFormat
from warmlane.wire.gemini import CachedContents, Gemini
from warmlane.wire.messages import Messages
from warmlane.wire.responses import Responses

FORMATS: dict[Format, WireFormat] = {
    w.name: w for w in (Chat(), Completions(), Responses(), Messages(), Gemini())
}

_MODEL_IN_PATH = re.compile(r"/(?:deployments/([^/]+)/|(?:models|tunedModels)/(.+):\w+$)")
_ONLY_IN_MESSAGES = re.compile(rb'"(?:input_schema|tool_use_id|media_type)"\s*:').search
_ONLY_IN_CHAT = re.compile(rb'"(?:role"\s*:\s*"(?:system|developer|tool)|type"\s*:\s*"function)"').search
_CREATES_CACHE = CachedContents()
_PATHS = [
    (re.compile(pattern), wire)
    for pattern, wire in (
        (r"/chat/completions$", FORMATS["chat"]),
        (r"/completions$", FORMATS["completions"]),
        (r"/responses(/compact)?$", FORMATS["responses"]),
        (r"(^|/v1)/messages$", FORMATS["messages"]),
        (r"/publishers/anthropic/models/(?!count-tokens)[^/]+:(r|streamR)awPredict$", FORMATS["messages"]),
        (r":(g|streamG)enerateContent$", FORMATS["gemini"]),
        (r"/cachedContents$", _CREATES_CACHE),
    )
]


class Endpoint(Struct, frozen=True):
    wire: WireFormat
    model: str | None  # where the path names it
    streams: bool
    creates_cache: bool
    takes_edits: bool  # compaction and cache objects accept fewer fields than inference does


@lru_cache(maxsize=1024)
def endpoint_of(path: str) -> Endpoint | None:
    """What a POST to this path is, or None if it is not inference."""
    for pattern, wire in _PATHS:
        if pattern.search(path.replace("%3A", ":").rstrip("/")):
            creates = wire is _CREATES_CACHE
            plain = creates or path.endswith("/compact")
            return Endpoint(wire, model_in(path), "streamGenerateContent" in path, creates, not plain)
    return None


def model_in(path: str) -> str | None:
    found = _MODEL_IN_PATH.search(path.replace("%3A", ":"))
    return unquote(found[1] or found[2]) if found else None


def with_model(path: str, model: str) -> str:
    path = path.replace("%3A", ":")
    found = _MODEL_IN_PATH.search(path)
    assert found
    start, end = found.span(1 if found[1] else 2)
    return path[:start] + quote(model, safe="/@") + path[end:]


def wire_of(document: Document) -> WireFormat | None:
    """The format of a body that came with no path, such as one in a file."""
    fields = document.fields
    for name, format in (("contents", "gemini"), ("input", "responses"), ("prompt", "completions")):
        if name in fields and "messages" not in fields:
            return FORMATS[cast(Format, format)]
    if "messages" not in fields:
        return None
    if "system" in fields or "anthropic_version" in fields or _ONLY_IN_MESSAGES(document.body):
        return FORMATS["messages"]
    claude = str(document.get("model")).startswith("claude") and "max_tokens" in fields
    return FORMATS["messages" if claude and not _ONLY_IN_CHAT(document.body) else "chat"]
