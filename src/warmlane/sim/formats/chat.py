"""Chat Completions, and the legacy Completions that share its replies."""

from collections.abc import Iterator

from warmlane.sim.cache.rented import Rental
from warmlane.sim.content import Piece, chain, text
from warmlane.sim.errors import Json, Refused
from warmlane.sim.formats import openai
from warmlane.sim.formats.ask import Answer, Ask, Format, unmarked
from warmlane.sim.host import Host
from warmlane.sim.reply import data
from warmlane.sim.site import Call

_WRITE_FIELD = {"vllm": "created_cache_tokens", "qwen": "cache_creation_input_tokens"}


def read(ask: Ask) -> None:
    body = ask.body
    openai.read_options(ask, responses=False)
    openai.check_limit(ask, "max_completion_tokens" if "max_completion_tokens" in body else "max_tokens", 1)
    if ask.strict and body.get("stream_options") and not ask.stream:
        message = "The 'stream_options' parameter is only allowed when 'stream' is enabled."
        raise Refused(message, param="stream_options")
    read_content(ask)
    if ask.host.rents and (name := ask.call.headers.get("x-msh-context-cache")):
        _use_object(ask, name, ask.call.headers.get("x-msh-context-cache-reset-ttl"), inline=True)
    openai.finish(
        ask,
        responses=False,
        text_format=body.get("response_format"),
        reasoning_effort=body.get("reasoning_effort"),
        verbosity=body.get("verbosity"),
    )


def read_content(ask: Ask) -> None:
    openai.read_tools(ask)
    for i, message in enumerate(ask.body["messages"]):
        if message["role"] != "cache":
            ask.pieces += _pieces(ask, message, f"messages[{i}]")
        elif i or ask.pieces or not ask.host.rents:
            raise Refused("A message with role 'cache' must come first, with no tools.", param="messages")
        else:
            fields = dict(pair.split("=") for pair in message["content"].split(";") if pair)
            _use_object(ask, fields["cache_id"], fields.get("reset_ttl"), inline=False)


def _pieces(ask: Ask, message: Json, where: str) -> list[Piece]:
    ask.no_marker(message, where)
    role, thought = message["role"], message.get("reasoning_content")
    pieces = [text(role, thought)] if thought else []
    pieces += openai.parts(ask, role, message.get("content"), f"{where}.content")
    for i, call in enumerate(message.get("tool_calls") or ()):
        ask.no_marker(call, f"{where}.tool_calls[{i}]")
        pieces.append(text(role, call.get("function") or unmarked(call)))
    return pieces


def find_object(host: Host, call: Call, name: str) -> Rental:
    rental = host.rentals.get(name.removeprefix("cache-"))
    if not rental or rental.account != host.account(call.key) or not rental.live(call.at):
        raise Refused(f"cache {name} not found", 404, code="resource_not_found_error")
    return rental


def _use_object(ask: Ask, name: str, reset_ttl: str | None, *, inline: bool) -> None:
    """Moonshot's legacy cache. By header the request repeats the content, and a mismatch is just a miss."""
    now, rental = ask.call.at, find_object(ask.host, ask.call, name)
    if not inline:
        ask.pieces += rental.pieces
    ready = now >= rental.created + ask.host.warmup_s
    if ready and chain(ask.pieces[: len(rental.pieces)]) == chain(rental.pieces):
        ask.rented = rental.tokens
        ask.reply_headers |= {
            "Msh-Context-Cache-Id": name,
            "Msh-Context-Cache-Token-Saved": str(rental.tokens),
        }
        if reset_ttl:
            rental.expires = now + float(reset_ttl)


def _message(answer: Answer) -> Json:
    if not answer.tool:
        return {"role": "assistant", "content": answer.text}
    call = {
        "id": f"call_{answer.id}",
        "type": "function",
        "function": {"name": answer.tool, "arguments": "{}"},
    }
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def _finish_reason(answer: Answer) -> str:
    return "tool_calls" if answer.tool else "length" if answer.truncated else "stop"


def _usage(ask: Ask, answer: Answer) -> Json:
    host, tokens, output = ask.host, answer.usage.input, answer.usage.output
    flavor = None if ask.routed else host.flavor
    usage: Json = {"prompt_tokens": tokens, "completion_tokens": output, "total_tokens": tokens + output}
    if answer.read is not None:
        usage["prompt_tokens_details"] = details = {"cached_tokens": answer.read}
        if ask.prices_writes or flavor == "vllm":
            details[_WRITE_FIELD.get(flavor or "", "cache_write_tokens")] = sum(answer.written.values())
        if flavor == "deepseek":
            usage |= {
                "prompt_cache_hit_tokens": answer.read,
                "prompt_cache_miss_tokens": tokens - answer.read,
            }
    elif flavor == "vllm":
        usage["prompt_tokens_details"] = None
    return usage | answer.charge


def _head(ask: Ask, answer: Answer, kind: str) -> Json:
    prefix = "gen" if ask.routed else "cmpl" if kind == "text_completion" else "chatcmpl"
    head = {"id": f"{prefix}-{answer.id}", "object": kind, "created": int(ask.call.at), "model": ask.model}
    return head | ({"provider": ask.call.provider} if ask.routed else {})


def _tail(ask: Ask, answer: Answer) -> Json:
    if ask.host.flavor != "llamacpp" or answer.read is None:
        return answer.extra
    usage = answer.usage
    timings = {"cache_n": answer.read, "prompt_n": usage.input - answer.read, "predicted_n": usage.output}
    return answer.extra | {"timings": timings}


def _whole(ask: Ask, answer: Answer, kind: str, content: Json) -> Json:
    choice = {"index": 0, **content, "logprobs": None, "finish_reason": _finish_reason(answer)}
    return _head(ask, answer, kind) | {"choices": [choice], "usage": _usage(ask, answer)} | _tail(ask, answer)


def _stream(ask: Ask, answer: Answer, kind: str, steps: list[Json], last: Json) -> Iterator[bytes]:
    head, host = _head(ask, answer, kind), ask.host
    always = host.always_usage or ask.routed
    asked = not always and (ask.body.get("stream_options") or {}).get("include_usage")
    empty = {"usage": None} if asked and host.flavor == "openai" else {}
    for step in steps:
        yield data(head | {"choices": [{"index": 0, **step, "finish_reason": None}]} | empty)
    final = head | {"choices": [{"index": 0, **last, "finish_reason": _finish_reason(answer)}]} | empty
    if asked:
        yield data(final)
        final = head | {"choices": []}
    yield data(final | ({"usage": _usage(ask, answer)} if asked or always else {}) | _tail(ask, answer))
    yield b"data: [DONE]\n\n"


def _chat_events(ask: Ask, answer: Answer) -> Iterator[bytes]:
    deltas: list[Json] = [{"role": "assistant", "content": ""}, *({"content": word} for word in answer.words)]
    deltas += [{"tool_calls": [{"index": 0, **call}]} for call in _message(answer).get("tool_calls", ())]
    return _stream(ask, answer, "chat.completion.chunk", [{"delta": each} for each in deltas], {"delta": {}})


def _read_completion(ask: Ask) -> None:
    openai.read_options(ask, responses=False)
    openai.check_limit(ask, "max_tokens", 0)
    prompt = ask.body["prompt"]
    ask.pieces += [text("user", each) for each in ([prompt] if isinstance(prompt, str) else prompt)]


CHAT = Format(
    "openai",
    read,
    whole=lambda ask, answer: _whole(ask, answer, "chat.completion", {"message": _message(answer)}),
    events=_chat_events,
    error_event=data,
    echo=lambda ask, answer: _pieces(ask, _message(answer), "output"),
)
COMPLETIONS = Format(
    "openai",
    _read_completion,
    whole=lambda ask, answer: _whole(ask, answer, "text_completion", {"text": answer.text}),
    events=lambda ask, answer: _stream(
        ask, answer, "text_completion", [{"text": word} for word in answer.words], {"text": ""}
    ),
    error_event=data,
)
