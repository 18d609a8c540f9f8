"""Request rules that Chat Completions and Responses share."""

from typing import Any

from warmlane.sim.content import Piece, text
from warmlane.sim.errors import Json, Refused
from warmlane.sim.formats.ask import Ask, unmarked

_TEXT = ("text", "input_text", "output_text")
_MEDIA = {"image": "image", "audio": "audio", "video": "video", "file": "document"}
# How long each retention typically lasts, not the most that it may.
_RETENTION = {"in_memory": "5m", "24h": "30m"}


def read_options(ask: Ask, *, responses: bool) -> None:
    """The top-level cache fields. Call it before reading content, whose markers inherit the lifetime."""
    host, body = ask.host, ask.body
    ask.check_fields()
    ask.model, ask.stream = body["model"], bool(body.get("stream"))
    ask.reads = ask.option("cache_prompt") is not False
    if host.flavor == "openai" and len(key := body.get("prompt_cache_key") or "") > 64:
        raise Refused(
            "Invalid 'prompt_cache_key': string too long. Expected a string with maximum length 64, "
            f"but got a string with length {len(key)} instead.",
            param="prompt_cache_key",
            code="string_above_max_length",
        )
    if host.flavor == "vllm" and (salt := body.get("cache_salt")) is not None and not 0 < len(salt) <= 1024:
        raise Refused("Parameter 'cache_salt' must be 1 to 1024 characters long.", param="cache_salt")

    retention, options = ask.option("prompt_cache_retention"), ask.option("prompt_cache_options")
    if retention is not None:
        if retention not in host.retentions:
            raise _invalid("prompt_cache_retention", retention)
        if options is not None and ask.strict:
            raise Refused("Send either 'prompt_cache_retention' or 'prompt_cache_options', not both.")
        ask.ttl = _RETENTION[retention] if host.automatic else None
    if options is not None:
        known = {"mode", "ttl", *(("prewarm", "comparison_response_id") if responses else ())}
        for extra in options.keys() - known:
            raise ask.unknown(f"prompt_cache_options.{extra}")
        mode = options.get("mode", "implicit")
        ask.explicit = mode == "explicit" and host.markers == "breakpoint"
        if mode != "implicit" and not ask.explicit:
            raise _invalid("prompt_cache_options.mode", mode)
        ask.ttl = ask.lifetime(options.get("ttl"), "prompt_cache_options.ttl")


def read_tools(ask: Ask) -> None:
    for i, tool in enumerate(ask.body.get("tools") or ()):
        piece = text("tools", unmarked(tool))
        if ask.routed:
            piece.ttls = ask.markers(tool, f"tools[{i}]")
        ask.no_marker(tool, f"tools[{i}]")
        ask.pieces.append(piece)


def parts(ask: Ask, role: str, content: Any, where: str) -> list[Piece]:
    """A message's content. A string is the same prompt as one text part."""
    role = "system" if role == "developer" else role
    if content is None or isinstance(content, str):
        pieces = [text(role, content)] if content else []
    else:
        pieces = [_part(ask, role, part, f"{where}[{i}]") for i, part in enumerate(content)]
    if ask.host.markers == "breakpoint":  # these hosts look back over messages, not parts
        for piece in pieces[:-1]:
            piece.stop = False
    return pieces


def _part(ask: Ask, role: str, part: Json, where: str) -> Piece:
    kind = part["type"]
    media = next((name for word, name in _MEDIA.items() if word in kind), None)
    if media:
        file_id = part.get("file_id") or (part.get("file") or {}).get("file_id")
        piece = ask.media(role, media, unmarked(part), file_id)
    else:
        piece = text(role, part["text"] if kind in _TEXT else unmarked(part))
    if not media and kind not in ("text", "input_text"):
        ask.no_marker(part, where)
    piece.ttls = ask.markers(part, where)
    if piece.ttls and not (media or piece.data) and ask.host.markers == "cache_control":
        raise Refused(f"{where}: cache_control cannot be set for empty text blocks", param=where)
    return piece


def finish(ask: Ask, *, responses: bool, **settings: Any) -> None:
    """Once the content is read: the settings that split the cache, and where implicit breakpoints go."""
    host, body, pieces = ask.host, ask.body, ask.pieces
    if not pieces:
        raise Refused("The request has no content.", param="input" if responses else "messages")
    ask.scope = {
        "chat_template": [body.get(k) for k in ("chat_template_kwargs", "thinking", "enable_thinking")]
    }
    if host.flavor == "openai":
        tier = body.get("service_tier")
        ask.scope = settings | {
            "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
            "service_tier": "default" if tier in (None, "auto") else tier,
        }
        if not responses and "12h" in (ask.ttl, *(ttl for piece in pieces for ttl in piece.ttls)):
            raise _invalid("prompt_cache_options.ttl", "12h")
    if host.markers == "breakpoint":
        _keep_eligible_stops(ask)
    elif (automatic := ask.option("cache_control")) is not None and host.markers:
        pieces[-1].ttls.append(ask.marker("cache_control", automatic, "cache_control"))
    elif (
        responses and host.flavor == "qwen" and ask.call.headers.get("x-dashscope-session-cache") == "enable"
    ):
        pieces[-1].ttls.append(host.default_ttl)

    choice = body.get("tool_choice")
    if choice != "none":
        named = _name(choice) if isinstance(choice, dict) else None
        ask.pick_tool(
            [_name(tool) for tool in body.get("tools") or ()], bool(named) or choice == "required", named
        )


def _keep_eligible_stops(ask: Ask) -> None:
    """A user message, the last of a run of tool results, or the end of the opening developer messages."""
    roles = [piece.role for piece in ask.pieces]
    start = next((i for i, role in enumerate(roles) if role not in ("tools", "system")), len(roles))
    ask.opening = start - 1 if start and roles[start - 1] == "system" else None
    for i, (piece, following) in enumerate(zip(ask.pieces, [*roles[1:], None], strict=True)):
        ends_run = piece.role == "tool" and following != "tool"
        piece.stop = (piece.stop and piece.role == "user") or ends_run or i == ask.opening


def check_limit(ask: Ask, name: str, least: int) -> None:
    ask.limit = limit = ask.body.get(name)
    if limit is not None and limit < least:
        raise Refused(
            f"Invalid '{name}': integer below minimum value. "
            f"Expected a value >= {least}, but got {limit} instead.",
            param=name,
            code="integer_below_min_value",
        )


def _name(tool: Json) -> str | None:
    name: str | None = (tool.get("function") or tool).get("name")
    return name


def _invalid(param: str, value: Any) -> Refused:
    return Refused(f"Invalid value for '{param}': {value!r}.", param=param, code="invalid_value")
