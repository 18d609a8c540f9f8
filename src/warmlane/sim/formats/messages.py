"""Anthropic Messages, direct and on Vertex."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from warmlane.sim.content import Piece, digest, size, text
from warmlane.sim.errors import Json, Refused
from warmlane.sim.formats.ask import Answer, Ask, Format, difference, unmarked
from warmlane.sim.reply import event

_THINKING = ("thinking", "redacted_thinking")
_ATTRIBUTION = "x-anthropic-billing-header:"


def read(ask: Ask) -> None:
    read_prompt(ask)
    body = ask.body
    if "max_tokens" not in body:
        raise Refused("max_tokens: Field required")
    ask.limit, ask.stream = body["max_tokens"], bool(body.get("stream"))
    least = 0 if ask.host.flavor == "anthropic" else 1
    if body["max_tokens"] < least:
        raise Refused(f"max_tokens: Input should be greater than or equal to {least}")
    choice = body.get("tool_choice") or {}
    forced = choice.get("type") in ("any", "tool")
    if ask.limit == 0:
        _check_prewarm(ask, forced)
    if choice.get("type") != "none":
        ask.pick_tool([tool.get("name") for tool in body.get("tools") or ()], forced, choice.get("name"))


def read_prompt(ask: Ask) -> None:
    """All that token counting needs too."""
    host, body = ask.host, ask.body
    ask.check_fields(["cache_control"])
    ask.model = body["model"]
    ask.thinks = (body.get("thinking") or {}).get("type") in ("enabled", "adaptive")

    tools: list[Piece] = []
    system: list[Piece] = []
    for i, tool in enumerate(body.get("tools") or ()):
        # Web search is rendered into the system prompt, so that toggling it spares the other tools.
        searches = (tool.get("type") or "").startswith("web_search")
        piece = text("system" if searches else "tools", unmarked(tool))
        piece.ttls = _markers(ask, tool, f"tools.{i}")
        (system if searches else tools).append(piece)
    for i, block in enumerate(_blocks(body.get("system"))):
        if i or host.flavor != "anthropic" or not block["text"].startswith(_ATTRIBUTION):
            system.append(_piece(ask, "system", block, f"system.{i}"))

    blocks = [*_message_blocks(ask)]
    messages = [_piece(ask, role, block, where) for role, block, where in blocks]
    kinds = [block["type"] for _, block, _ in blocks]
    if host.merges_tool_runs:
        for piece, (kind, following) in zip(messages, pairwise(kinds), strict=False):
            piece.stop = not (kind == following and kind in ("tool_use", "tool_result"))
    if not messages:
        raise Refused("messages: at least one message is required")
    ask.pieces = [*tools, *system, *messages]
    _salt(ask, system, messages, [inner for _, block, _ in blocks for inner in (block, *_nested(block))])
    takers = [
        p for p, kind in zip(messages, kinds, strict=True) if kind not in _THINKING and not _is_empty(p)
    ]
    _read_automatic(ask, [*tools, *system, *takers])


def _blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _nested(block: Json) -> list[Json]:
    return _blocks(block.get("content")) if block["type"] == "tool_result" else []


def _is_empty(piece: Piece) -> bool:
    return not piece.data and piece.tokens == 1


def _message_blocks(ask: Ask) -> Iterator[tuple[str, Json, str]]:
    host, messages = ask.host, ask.body["messages"]
    plain_turns = [
        i
        for i, message in enumerate(messages)
        if message["role"] == "user" and any(b["type"] != "tool_result" for b in _blocks(message["content"]))
    ]
    for i, message in enumerate(messages):
        role = message["role"]
        ask.no_marker(message, f"messages.{i}")
        if role not in ("user", "assistant") and not (role == "system" and host.system_messages):
            raise Refused(f'messages: Unexpected role "{role}".')
        for j, block in enumerate(_blocks(message["content"])):
            where = f"messages.{i}.content.{j}"
            if block["type"] in _THINKING:
                ask.no_marker(block, f"{where}.{block['type']}")
                if not host.signed(ask.account, block.get("signature") or block.get("data") or ""):
                    raise Refused(f"{where}: Invalid `signature` in `thinking` block")
                if not host.keeps_thinking and plain_turns and i < plain_turns[-1]:
                    continue
            yield ("note" if role == "system" else role), block, where


def _piece(ask: Ask, role: str, block: Json, where: str) -> Piece:
    kind = block["type"]
    if kind == "tool_result":
        inner = [_piece(ask, "tool", each, f"{where}.content.{i}") for i, each in enumerate(_nested(block))]
        salt = b"".join([block["tool_use_id"].encode(), *(each.salt for each in inner)])
        piece = Piece("tool", b"".join(each.data for each in inner), size(inner) + 2, salt)
        piece.ttls = [ttl for each in inner for ttl in each.ttls]
    elif kind in ("image", "document") and block["source"]["type"] not in ("text", "content"):
        piece = ask.media(role, kind, block["source"], block["source"].get("file_id"))
    elif kind == "tool_use":
        piece = text(role, [block["id"], block["name"], block["input"]])
    elif kind == "thinking":
        piece = text(role, [block["thinking"], block["signature"]])
    else:
        piece = text(role, block["text"] if kind == "text" else unmarked(block))
    piece.ttls += _markers(ask, block, where)
    if piece.ttls and _is_empty(piece):
        raise Refused(f"{where}.text: cache_control cannot be set for empty text blocks")
    return piece


def _markers(ask: Ask, holder: Json, where: str) -> list[str]:
    return [] if ask.host.flavor == "moonshot" else ask.markers(holder, where)


def _salt(ask: Ask, system: list[Piece], messages: list[Piece], blocks: list[Json]) -> None:
    """Settings lose the cache from the section that they are rendered into."""
    if ask.host.flavor != "anthropic":
        return
    body, output = ask.body, ask.body.get("output_config") or {}
    thinking = [body["thinking"] if ask.thinks else None, output.get("effort")]
    cites = any(block["type"] != "text" and (block.get("citations") or {}).get("enabled") for block in blocks)
    images = sum(block["type"] == "image" for block in blocks)
    choice = body.get("tool_choice") or {"type": "auto"}
    (system or messages)[0].salt += b"%d" % digest(
        [body.get("speed") or "standard", cites, output.get("format")]
    )
    messages[0].salt += b"%d" % digest([choice, images, thinking])
    if ask.host.thinking_splits_all:
        ask.pieces[0].salt += b"%d" % digest(thinking)


def _read_automatic(ask: Ask, takers: list[Piece]) -> None:
    """A top-level marker goes to the last block that takes one, and uses up a slot."""
    marker = ask.body.get("cache_control")
    if ask.host.flavor == "moonshot":
        ask.writes = marker is not None
        ask.ttl = ask.marker("cache_control", marker, "cache_control") if marker is not None else None
    elif marker is not None and ask.host.markers == "cache_control" and takers:
        ttl = ask.marker("cache_control", marker, "cache_control")
        if takers[-1].ttls[-1:] not in ([], [ttl]):
            raise Refused("cache_control: the last block already has a cache_control with another ttl")
        takers[-1].ttls.append(ttl)


def _check_prewarm(ask: Ask, forces_tool: bool) -> None:
    body, last = ask.body, ask.pieces[-1]
    conflicts = {
        "stream": ask.stream,
        "thinking": (body.get("thinking") or {}).get("type") == "enabled",
        "output_config.format": (body.get("output_config") or {}).get("format"),
        "tool_choice": forces_tool,
    }
    for name, present in conflicts.items():
        if present:
            raise Refused(f"max_tokens: 0 cannot be used with this value of `{name}`")
    if last.role == "user" and (_is_empty(last) or last.data.isspace()):
        raise Refused("messages: text content blocks must contain non-whitespace text")


def _usage(ask: Ask, answer: Answer) -> Json:
    counts_writes = ask.prices_writes or ask.host.flavor == "vllm"
    written = sum(answer.written.values()) if counts_writes else 0
    usage: Json = {"input_tokens": max(answer.usage.input - (answer.read or 0) - written, 0)}
    if answer.read is not None:
        usage["cache_read_input_tokens"] = answer.read
        if counts_writes:
            usage["cache_creation_input_tokens"] = written
        if ask.prices_writes:
            split = {f"ephemeral_{ttl}_input_tokens": answer.written.get(ttl, 0) for ttl in ("5m", "1h")}
            usage["cache_creation"] = split
    return usage | {"output_tokens": answer.usage.output} | answer.charge


def _diagnose(ask: Ask, reply_id: str) -> Json:
    memory = ask.memory(["tools", "system"])
    previous = (ask.body.get("diagnostics") or {}).get("previous_message_id")
    earlier = ask.host.memories.get((ask.account, previous or ""))
    ask.host.remember(ask.account, reply_id, memory)
    if not previous:
        return {}
    reason: Json | None = None
    if not earlier:
        reason = {"type": "previous_message_not_found"}
    elif found := difference(earlier, memory, "messages"):
        reason = {"type": f"{found[0]}_changed", "cache_missed_input_tokens": found[1]}
    return {"diagnostics": reason and {"cache_miss_reason": reason}}


def whole(ask: Ask, answer: Answer) -> Json:
    content: list[Json] = []
    if answer.signature:
        content.append({"type": "thinking", "thinking": "Let me think.", "signature": answer.signature})
    if answer.tool:
        content.append({"type": "tool_use", "id": f"toolu_{answer.id}", "name": answer.tool, "input": {}})
    elif answer.words:
        content.append({"type": "text", "text": answer.text})
    message = {
        "id": f"msg_{answer.id}",
        "type": "message",
        "role": "assistant",
        "model": ask.model,
        "content": content,
        "stop_reason": "tool_use" if answer.tool else "max_tokens" if answer.truncated else "end_turn",
        "stop_sequence": None,
        "usage": _usage(ask, answer),
    }
    return message | _diagnose(ask, f"msg_{answer.id}") | answer.extra


def _deltas(block: Json, answer: Answer) -> tuple[Json, list[Json]]:
    """A block as it opens, and the deltas that fill it."""
    if block["type"] == "text":
        return block | {"text": ""}, [{"type": "text_delta", "text": word} for word in answer.words]
    if block["type"] == "tool_use":
        return block, [{"type": "input_json_delta", "partial_json": "{}"}]
    deltas = [{"type": f"{key}_delta", key: block[key]} for key in ("thinking", "signature")]
    return block | {"thinking": "", "signature": ""}, deltas


def events(ask: Ask, answer: Answer) -> Iterator[bytes]:
    message = whole(ask, answer)
    usage = message["usage"]
    opening = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield event({"type": "message_start", "message": message | opening})
    yield event({"type": "ping"})
    for index, block in enumerate(message["content"]):
        blank, deltas = _deltas(block, answer)
        yield event({"type": "content_block_start", "index": index, "content_block": blank})
        for delta in deltas:
            yield event({"type": "content_block_delta", "index": index, "delta": delta})
        yield event({"type": "content_block_stop", "index": index})
    # The split by lifetime comes only at the start, and llama.cpp repeats none of its input counts.
    usage.pop("cache_creation", None)
    if ask.host.flavor == "llamacpp":
        usage = {"output_tokens": usage["output_tokens"]}
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield event({"type": "message_delta", "delta": stop, "usage": usage})
    yield event({"type": "message_stop"})


MESSAGES = Format("anthropic", read, whole, events, event)
