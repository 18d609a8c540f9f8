"""Anthropic Messages."""

import re
from operator import attrgetter
from typing import Any, ClassVar

from msgspec import Raw, Struct

from warmlane.core.prompt import BLOCK, INNER, MARKABLE, MARKABLE_IN_RUN, Prompt
from warmlane.core.usage import Usage
from warmlane.wire import objects
from warmlane.wire.chat import ROLES
from warmlane.wire.document import Document
from warmlane.wire.format import Tally, WireFormat, digest_of
from warmlane.wire.history import HistoryReader
from warmlane.wire.openai import stated_usd
from warmlane.wire.pieces import Cutter, Piece, Pieces, as_list, cut_tools
from warmlane.wire.served import note_names
from warmlane.wire.values import Tokens, at, label, typed

# Changing one of these keeps the cached tools and system prompt, and loses the messages.
MESSAGE_SETTINGS = ("thinking", "tool_choice", "output_config")
ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}

_TOKENS = attrgetter(
    "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"
)


class Lifetimes(Struct, gc=False):
    ephemeral_1h_input_tokens: Tokens = None


class Counts(Struct, gc=False):
    input_tokens: Tokens = None
    cache_read_input_tokens: Tokens = None
    cache_creation_input_tokens: Tokens = None
    output_tokens: Tokens = None
    cache_creation: Lifetimes | None = None
    iterations: "list[Counts] | None" = None
    service_tier: Any = None
    speed: Any = None


def usage_of(counts: Counts, input_includes_cache: bool = False) -> Usage:
    usage = Usage(*_TOKENS(counts), _long_writes(counts))
    if passes := counts.iterations:  # with compaction, the top-level counts leave out the pass that compacted
        totals = [sum(filter(None, each)) for each in zip(*map(_TOKENS, passes), strict=True)]
        usage.input_tokens, usage.read_tokens, usage.write_tokens, usage.output_tokens = totals
        usage.long_write_tokens = sum(map(_long_writes, passes)) or usage.long_write_tokens
    if usage.input_tokens is not None and not input_includes_cache:
        usage.input_tokens += (usage.read_tokens or 0) + (usage.write_tokens or 0)
    return usage


def _long_writes(counts: Counts) -> int:
    return (counts.cache_creation and counts.cache_creation.ephemeral_1h_input_tokens) or 0


def tier_of(counts: Counts) -> str | None:
    """Fast mode has prices of its own, as a tier does."""
    return "fast" if counts.speed == "fast" else label(counts.service_tier)


def cut_message(cutter: Cutter, message: dict[str, Any]) -> None:
    role = message["role"]
    # A system message may change settings, with or without text.
    options = (message.get("output_config"), message.get("clear_at")) if role == "system" else ()
    cutter.begin(ROLES.get(role, "user"), *filter(None, options))
    previous = None
    for block in as_list(message.get("content") or ""):
        kind = "text" if isinstance(block, str) else block.get("type")
        in_run = MARKABLE_IN_RUN if kind == previous else MARKABLE
        if kind == "tool_use":
            cutter.value(block, in_run)
        elif kind == "tool_result":
            cutter.value((block.get("tool_use_id"), bool(block.get("is_error"))), INNER)
            for part in as_list(block.get("content") or None):
                _cut_block(cutter, part, whole=True)
                cutter.end_block(INNER)
                cutter.marker(part)
            cutter.end_block(in_run)
        else:
            _cut_block(cutter, block, whole=role == "assistant")
        cutter.marker(block)
        previous = kind
        if kind == "tool_result":
            cutter.role = "tool"


def cut_markable_tools(cutter: Cutter, tools: list[dict[str, Any]] | None) -> None:
    cut_tools(cutter, tools)
    if tools and tools[-1].get("name") and not tools[-1].get("defer_loading"):
        cutter.end_block(MARKABLE)


def cut_system(cutter: Cutter, system: object) -> None:
    cutter.begin("system")
    for block in as_list(system or None):
        _cut_block(cutter, block, whole=False)
        cutter.marker(block)


def _cut_block(cutter: Cutter, block: str | dict[str, Any], *, whole: bool) -> None:
    if isinstance(block, str):
        cutter.text(block, whole=whole)
    elif (kind := block.get("type")) == "text":
        cutter.text(block["text"], whole=whole)
    elif kind in ("image", "document"):
        is_text = block["source"].get("type") in ("text", "content")
        (cutter.value if is_text else cutter.media)(block, MARKABLE)
        cutter.names(block["source"].get("file_id"))
    else:
        cutter.value(block, MARKABLE if kind == "search_result" else BLOCK, ignoring=("signature",))
        cutter.sealed(block.get("data") if kind == "redacted_thinking" else block.get("signature"))
        cutter.names(block.get("file_id"))


def _cut_settings(cutter: Cutter, digest: int) -> None:
    cutter.add(b"%d" % digest, INNER, tokens=0)


class Messages(WireFormat):
    name = "messages"
    history = HistoryReader("messages", Pieces(cut_message))
    preamble: ClassVar = {"tools": Pieces(cut_markable_tools), "system": Pieces(cut_system)}
    settings = ("speed",)
    object_fields = ("container",)
    notable = re.compile(rb'"(?:usage"|error"|signature"|redacted_thinking")')
    token = re.compile(rb"content_block_")
    _settings_piece = Pieces(_cut_settings)

    def head(self, document: Document) -> dict[str, Piece]:
        settings = Raw(b"%d" % digest_of(document, MESSAGE_SETTINGS))
        return super().head(document) | {"settings": self._settings_piece(settings)}

    def read_options(self, document: Document, prompt: Prompt) -> None:
        super().read_options(document, prompt)
        # The output limit must exceed a fixed thinking budget, and the budget is part of the prefix.
        fixed_budget = at(document.get("thinking"), "type") == "enabled"
        thread = document.get("thread")
        # A ping would also leave a thread behind, or pay for a summary.
        prompt.pingable = not (fixed_budget or thread or document.get("compaction"))
        if isinstance(previous := at(thread, "previous_message_id"), str):
            prompt.refs, prompt.partial = (objects.id_key(previous), *prompt.refs), True

    def note(self, tally: Tally, event: dict[str, Any]) -> None:
        message = event.get("message", event)
        if not isinstance(message, dict):
            return
        note_names(tally.outcome, message)
        if isinstance(usage := message.get("usage"), dict):
            # `message_delta` holds running totals, and nulls for what has not changed.
            tally.update({name: value for name, value in usage.items() if value is not None})
        if not tally.keeps_objects:
            return
        # The host keeps a thread under the id of its latest message.
        for name in (message.get("id"), at(message.get("delta") or message, "container", "id")):
            if isinstance(name, str):
                tally.made.append(objects.id_key(name))

    def count(self, tally: Tally) -> None:
        counts = typed(tally.counts, Counts)
        usage = tally.outcome.usage = usage_of(counts, bool(tally.reporting.input_includes_cache))
        usage.stated_usd = stated_usd(tally.counts)
        tally.outcome.service_tier = tier_of(counts)

    def error(self, status: int, code: str, message: str) -> dict[str, Any]:
        kind = ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}
