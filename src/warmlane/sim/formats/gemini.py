"""Gemini `generateContent`, on the Gemini API and on Vertex."""

import re
from collections.abc import Iterator
from typing import Any

from warmlane.sim.cache.rented import Rental
from warmlane.sim.content import MEDIA_TOKENS, Piece, text
from warmlane.sim.errors import Json, Refused
from warmlane.sim.formats.ask import Answer, Ask, Format
from warmlane.sim.host import Host
from warmlane.sim.reply import data
from warmlane.sim.site import Call

_UNSIGNED = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")


def get(holder: Any, name: str) -> Any:
    """Google takes a field in camel case or in snake case, and null as absent."""
    holder = holder or {}
    value = holder.get(name)
    return (
        holder.get(re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name))
        if value is None
        else value
    )


def owner(host: Host, call: Call) -> str:
    """Vertex keeps objects by project and region, whichever token asks."""
    found = re.search(r"/projects/([^/]+)/locations/([^/]+)", call.path)
    return f"projects/{project_number(found[1])}/locations/{found[2]}" if found else host.account(call.key)


def project_number(project: str) -> str:
    return project if project.isdigit() else str(int.from_bytes(project.encode()) % 899_999_999_999 + 10**11)


def find_object(host: Host, call: Call, name: str) -> Rental:
    rental = host.rentals.get(name.rpartition("/")[2])
    if rental and rental.account == owner(host, call) and not rental.deleted:
        if rental.live(call.at):
            return rental
        if host.flavor == "vertex":
            raise Refused(f"Cache content {rental.id} is expired.")
    if host.flavor == "vertex":
        raise Refused(f"Not found: cached content metadata for {name.rpartition('/')[2]}.", 404)
    raise Refused("CachedContent not found (or permission denied)", 403)


def read(ask: Ask) -> None:
    host, body = ask.host, ask.body
    ask.check_fields(["cachedContent", "cached_content"])
    ask.scope = {"project": owner(host, ask.call)}
    ask.writes = (ask.option("cacheControl") or {}).get("mode") != "OFF"
    config = get(body, "generationConfig")
    ask.limit = get(config, "maxOutputTokens")
    thinking = get(config, "thinkingConfig")
    ask.thinks = thinking is not None and get(thinking, "thinkingBudget") != 0
    if not body.get("contents"):
        raise Refused("* GenerateContentRequest.contents: contents is not specified")

    setup = body
    if name := get(body, "cachedContent"):
        if any(get(body, field) for field in ("systemInstruction", "tools", "toolConfig")):
            raise Refused(
                "CachedContent can not be used with GenerateContent request setting system_instruction, "
                "tools or tool_config. Proposed fix: move those values to CachedContent."
            )
        rental = find_object(host, ask.call, name)
        if rental.model != ask.model:
            raise Refused(
                f"Model used by GenerateContent request (models/{ask.model}) and CachedContent "
                f"(models/{rental.model}) has to be the same."
            )
        ask.pieces, ask.rented, setup = [*rental.pieces], rental.tokens, rental.setup
    read_content(ask)

    mode = get(get(get(setup, "toolConfig"), "functionCallingConfig"), "mode")
    if mode != "NONE":
        declared = [
            each for tool in get(setup, "tools") or () for each in get(tool, "functionDeclarations") or ()
        ]
        ask.pick_tool([each["name"] for each in declared], mode == "ANY")


def read_content(ask: Ask) -> None:
    body = ask.body
    for i, part in enumerate(get(get(body, "systemInstruction"), "parts") or ()):
        if part.get("text") is None:
            raise Refused("system_instruction may hold only text parts.")
        ask.pieces.append(_piece(ask, "system", part, f"system_instruction.parts[{i}]"))
    for i, tool in enumerate(body.get("tools") or ()):
        ask.no_marker(tool, f"tools[{i}]")
        ask.pieces.append(text("tools", tool))
    if config := get(body, "toolConfig"):
        ask.pieces.append(text("tools", config))
    for i, content in enumerate(body.get("contents") or ()):
        ask.no_marker(content, f"contents[{i}]")
        for j, part in enumerate(content["parts"]):
            ask.pieces.append(_piece(ask, content.get("role") or "user", part, f"contents[{i}].parts[{j}]"))


def _piece(ask: Ask, role: str, part: Json, where: str) -> Piece:
    ask.no_marker(part, where)
    signature = get(part, "thoughtSignature")
    if signature and signature not in _UNSIGNED and not ask.host.signed(ask.account, signature):
        raise Refused("Corrupted thought signature.")
    if source := get(part, "inlineData") or get(part, "fileData"):
        kind = (get(source, "mimeType") or "").partition("/")[0]
        ours = re.search(r"(?:^|/v1\w*/)files/([\w-]+)$", get(source, "fileUri") or "")
        if ours and (ask.account, ours[1]) not in ask.host.files:
            raise missing_file(ours[1])
        return ask.media(role, kind if kind in MEDIA_TOKENS else "document", source)
    if result := get(part, "functionResponse"):
        return text("tool", result)
    return text(role, part["text"] if part.get("text") is not None else get(part, "functionCall") or part)


def missing_file(name: str) -> Refused:
    return Refused(f"You do not have permission to access the File {name} or it may not exist.", 403)


def _response(ask: Ask, answer: Answer, words: str, *, last: bool) -> Json:
    part: Json = {"functionCall": {"name": answer.tool, "args": {}}} if answer.tool else {"text": words}
    candidate: Json = {"content": {"parts": [part], "role": "model"}, "index": 0}
    usage: Json = {"promptTokenCount": answer.usage.input, "totalTokenCount": answer.usage.input}
    if last:
        candidate["finishReason"] = "MAX_TOKENS" if answer.truncated else "STOP"
        usage["candidatesTokenCount"] = answer.usage.output - answer.reasoning
        usage["totalTokenCount"] += answer.usage.output
        if answer.read:
            usage["cachedContentTokenCount"] = answer.read
            usage["cacheTokensDetails"] = [{"modality": "TEXT", "tokenCount": answer.read}]
        if answer.signature:
            part["thoughtSignature"] = answer.signature
            usage["thoughtsTokenCount"] = answer.reasoning
    return {
        "candidates": [candidate],
        "usageMetadata": usage,
        "modelVersion": ask.model,
        "responseId": answer.id,
    }


def whole(ask: Ask, answer: Answer) -> Json:
    return _response(ask, answer, answer.text, last=True)


def steps(ask: Ask, answer: Answer) -> list[Json]:
    words = answer.words or [""]
    return [_response(ask, answer, word, last=i == len(words)) for i, word in enumerate(words, 1)]


def _event(value: Json) -> bytes:
    return data(value, b"\r\n\r\n")


def events(ask: Ask, answer: Answer) -> Iterator[bytes]:
    return map(_event, steps(ask, answer))


GEMINI = Format("google", read, whole, events, _event)
