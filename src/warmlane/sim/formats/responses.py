"""OpenAI Responses."""

from collections.abc import Iterator
from dataclasses import replace

from warmlane.sim.content import Piece, opaque, text
from warmlane.sim.errors import Json, Refused
from warmlane.sim.formats import openai
from warmlane.sim.formats.ask import Answer, Ask, Format, difference, unmarked
from warmlane.sim.host import Memory
from warmlane.sim.reply import event


def read(ask: Ask) -> None:
    body = ask.body
    openai.read_options(ask, responses=True)
    openai.check_limit(ask, "max_output_tokens", 16 if ask.host.flavor == "openai" else 1)
    if _options(ask).get("prewarm"):
        ask.limit = 0
    reasoning, output = body.get("reasoning") or {}, body.get("text") or {}
    asked = reasoning or "reasoning.encrypted_content" in (body.get("include") or ())
    ask.thinks = bool(asked) and reasoning.get("effort") != "none"

    openai.read_tools(ask)
    if instructions := body.get("instructions"):
        if not isinstance(instructions, str):
            raise Refused("Invalid type for 'instructions': expected a string.", param="instructions")
        ask.pieces.append(text("system", instructions))
    ask.pieces += _history(ask)
    items = body.get("input") or []
    items = [{"role": "user", "content": items}] if isinstance(items, str) else items
    for i, item in enumerate(items):
        ask.pieces += _pieces(ask, item, f"input[{i}]")
        if item.get("type") == "reasoning" and "id" in item and ask.host.flavor == "openai":
            _check_follower(item, items[i + 1] if i + 1 < len(items) else {})
    openai.finish(
        ask,
        responses=True,
        text_format=output.get("format"),
        reasoning_effort=reasoning.get("effort"),
        verbosity=output.get("verbosity"),
    )


def _options(ask: Ask) -> Json:
    return ask.option("prompt_cache_options") or {}


def _history(ask: Ask) -> list[Piece]:
    """The whole chain is input again, less the tools and instructions of earlier turns."""
    if not (previous := ask.body.get("previous_response_id")):
        return []
    if ask.body.get("conversation"):
        raise Refused("Mutually exclusive parameters: 'previous_response_id' and 'conversation'.")
    memory = ask.host.memories.get((ask.account, previous))
    if not memory or memory.history is None:
        raise Refused(
            f"Previous response with id '{previous}' not found.",
            param="previous_response_id",
            code="previous_response_not_found",
        )
    return [replace(piece, ttls=[*piece.ttls]) for piece in memory.history]


def _pieces(ask: Ask, item: Json, where: str) -> list[Piece]:
    ask.no_marker(item, where)
    kind = item.get("type", "message")
    if kind == "message":
        return openai.parts(ask, item["role"], item["content"], f"{where}.content")
    if kind == "function_call":
        return [text("assistant", {"name": item["name"], "arguments": item["arguments"]})]
    if kind in ("function_call_output", "custom_tool_call_output"):
        return openai.parts(ask, "tool", item["output"], f"{where}.output")
    if kind != "reasoning":
        rest = {key: value for key, value in unmarked(item).items() if key != "id"}
        return [text("tool" if kind.endswith("_output") else "assistant", rest)]
    if not (secret := item.get("encrypted_content")):
        return []
    if not ask.host.signed(ask.account, secret):
        message = f"The encrypted content for item {item.get('id')} could not be verified."
        raise Refused(message, code="invalid_encrypted_content")
    return [opaque("assistant", secret, max(ask.host.reasoning_tokens, 1))]


def _check_follower(item: Json, following: Json) -> None:
    if "id" not in following and not following.get("type", "").endswith("_call"):
        message = f"Item '{item['id']}' of type 'reasoning' was provided without its required following item."
        raise Refused(message, param="input")


def _output(answer: Answer) -> list[Json]:
    items: list[Json] = []
    if answer.signature:
        thought = {"summary": [], "encrypted_content": answer.signature}
        items.append({"id": f"rs_{answer.id}", "type": "reasoning", **thought})
    if answer.tool:
        call = {"call_id": f"call_{answer.id}", "name": answer.tool, "arguments": "{}"}
        items.append({"id": f"fc_{answer.id}", "type": "function_call", "status": "completed", **call})
    elif answer.words:
        part = {"type": "output_text", "text": answer.text, "annotations": [], "logprobs": []}
        message = {"role": "assistant", "content": [part]}
        items.append({"id": f"msg_{answer.id}", "type": "message", "status": "completed", **message})
    return items


def _echo(ask: Ask, answer: Answer) -> list[Piece]:
    return [piece for item in _output(answer) for piece in _pieces(ask, item, "output")]


def _usage(ask: Ask, answer: Answer) -> Json:
    written = answer.written if ask.prices_writes or ask.host.flavor == "vllm" else {}
    # The field is required here, so a host that counts no hits says 0.
    details: Json = {"cached_tokens": answer.read or 0, "cache_write_tokens": sum(written.values())}
    if len(lifetimes := ask.host.prices.write) > 1 and ask.host.markers:
        details["cache_write_tokens_details"] = {
            f"ttl_{ttl}_tokens": written.get(ttl, 0) for ttl in lifetimes
        }
    return {
        "input_tokens": answer.usage.input,
        "input_tokens_details": details,
        "output_tokens": answer.usage.output,
        "output_tokens_details": {"reasoning_tokens": answer.reasoning},
        "total_tokens": answer.usage.input + answer.usage.output,
    } | answer.charge


def _diagnostics(ask: Ask, compared: str, memory: Memory) -> Json:
    if not (earlier := ask.host.memories.get((ask.account, compared))):
        return {"type": "comparison_response_not_found"}
    if not (found := difference(earlier, memory, "input")):
        return {"type": "cache_hit"}
    blamed = "tools" if found[0] == "parallel_tool_calls" else found[0]
    return {"type": "cache_miss", "reason": f"{blamed}_changed", "cache_missed_tokens": found[1]}


def whole(ask: Ask, answer: Answer) -> Json:
    body, cut = ask.body, answer.truncated and ask.limit != 0
    response: Json = {
        "id": f"resp_{answer.id}",
        "object": "response",
        "created_at": int(ask.call.at),
        "status": "incomplete" if cut else "completed",
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "model": ask.model,
        "output": _output(answer),
        "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
        "previous_response_id": body.get("previous_response_id"),
        "tool_choice": body.get("tool_choice") or "auto",
        "tools": body.get("tools") or [],
        "usage": _usage(ask, answer),
    } | answer.extra
    memory = ask.memory(["tools"])
    if compared := _options(ask).get("comparison_response_id"):
        response["prompt_cache_diagnostics"] = _diagnostics(ask, compared, memory)
    if body.get("store") is not False:
        own = len(body.get("tools") or ()) + bool(body.get("instructions"))
        memory = replace(memory, history=ask.pieces[own:] + _echo(ask, answer), body=response)
    ask.host.remember(ask.account, response["id"], memory)
    return response


def _steps(response: Json, answer: Answer) -> Iterator[tuple[str, Json]]:
    opening: Json = response | {
        "status": "in_progress",
        "output": [],
        "usage": None,
        "incomplete_details": None,
    }
    yield "created", {"response": opening}
    yield "in_progress", {"response": opening}
    for index, item in enumerate(response["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        blank = {key: type(item[key])() for key in ("content", "arguments") if key in item}
        yield "output_item.added", {"output_index": index, "item": {**item, **blank}}
        if item["type"] == "function_call":
            yield "function_call_arguments.delta", at | {"delta": item["arguments"]}
            yield "function_call_arguments.done", at | {"name": item["name"], "arguments": item["arguments"]}
        for part in item.get("content", ()):
            at["content_index"] = 0
            yield "content_part.added", at | {"part": part | {"text": ""}}
            for word in answer.words:
                yield "output_text.delta", at | {"delta": word, "logprobs": []}
            yield "output_text.done", at | {"text": part["text"], "logprobs": []}
            yield "content_part.done", at | {"part": part}
        yield "output_item.done", {"output_index": index, "item": item}
    yield response["status"], {"response": response}


def events(ask: Ask, answer: Answer) -> Iterator[bytes]:
    for number, (name, fields) in enumerate(_steps(whole(ask, answer), answer)):
        yield event({"type": f"response.{name}", "sequence_number": number, **fields})


def _error_event(body: Json) -> bytes:
    return event({**body["error"], "type": "error", "sequence_number": 0, **body})


RESPONSES = Format("openai", read, whole, events, _error_event, _echo)
