"""Which handler a call reaches, and who may call."""

import re
from collections.abc import Callable
from functools import partial

from warmlane.sim.api import cached_contents, context_caching, files
from warmlane.sim.cache.marked import check_marks
from warmlane.sim.content import size, text
from warmlane.sim.errors import ErrorStyle, Json, Refused
from warmlane.sim.formats import chat, gemini, messages, responses
from warmlane.sim.formats.ask import Ask, Format
from warmlane.sim.host import Host
from warmlane.sim.inference import infer, reading, served_model
from warmlane.sim.reply import Reply
from warmlane.sim.site import Call


def handle(host: Host, call: Call) -> Reply:
    if call.path == "/health":
        return Reply.of({"status": "ok"})
    if not (call.path.startswith("/upload/") and "upload_id" in call.query):  # that URL is its own credential
        _admit(host, call)
    root = f"(?:{'|'.join(host.roots)})"
    for needs, method, pattern, handler in _ROUTES:
        found = call.method == method and re.fullmatch(pattern.replace("{root}", root), call.path)
        if found and (needs is None or needs in host.formats):
            reply = handler(host, call, **found.groupdict())
            return reply if isinstance(reply, Reply) else Reply.of(reply)
    raise Refused(f"Invalid URL ({call.method} {call.path})", 404)


def error_style(host: Host, call: Call) -> ErrorStyle:
    if host.flavor == "anthropic" or "/messages" in call.path or "/publishers/anthropic/" in call.path:
        return "anthropic"
    google = host.flavor in ("gemini", "vertex") or re.search(r":\w+$|/cachedContents|/v1beta", call.path)
    return "google" if google else "openai"


def _admit(host: Host, call: Call) -> None:
    if host.api_key is not None and call.key != host.api_key and call.key not in host.accounts:
        if host.flavor == "gemini":
            raise Refused("API key not valid. Please pass a valid API key.")
        raise Refused("Incorrect API key provided.", 401, code="invalid_api_key")
    if len(call.body) > host.max_body_bytes:
        raise Refused("Request exceeds the maximum allowed number of bytes.", 413)


def _infer(form: Format, host: Host, call: Call) -> Reply:
    return infer(Ask(host, call, call.json), form)


def _generate(host: Host, call: Call, model: str, verb: str) -> Reply:
    ask = Ask(host, call, call.json, served_model(host, model), stream=verb.startswith("stream"))
    return infer(ask, gemini.GEMINI)


def _raw_predict(host: Host, call: Call, model: str) -> Reply | Json:
    body = call.json
    if not body.get("anthropic_version"):
        raise Refused("anthropic_version: Field required")
    if model == "count-tokens":
        return _count_messages(host, call)
    if "model" in body:
        raise Refused("model: Extra inputs are not permitted")
    return infer(Ask(host, call, body | {"model": model}), messages.MESSAGES)


def _count(ask: Ask, read: Callable[[Ask], None]) -> int:
    with reading():
        read(ask)
    return size(ask.pieces)


def _count_messages(host: Host, call: Call) -> Json:
    tokens = _count(ask := Ask(host, call, call.json), messages.read_prompt)
    check_marks(ask.prompt().marks, host)
    return {"input_tokens": tokens}


def _count_response(host: Host, call: Call) -> Json:
    tokens = _count(Ask(host, call, call.json), responses.read)
    return {"object": "response.input_tokens", "input_tokens": tokens}


def _count_gemini(host: Host, call: Call, model: str) -> Json:
    body = gemini.get(call.json, "generateContentRequest") or call.json
    return {"totalTokens": _count(Ask(host, call, body, served_model(host, model)), gemini.read)}


def _tokenize(host: Host, call: Call) -> Json:
    body = call.json
    if "messages" in body:
        tokens = _count(Ask(host, call, body), chat.read_content)
    else:
        tokens = text("user", body.get("prompt") or body.get("content") or "").tokens
    return {"count": tokens, "max_model_len": host.context, "tokens": [0] * tokens}


def _stored_response(host: Host, call: Call, name: str) -> Json:
    key = host.account(call.key), name
    if not (memory := host.memories.get(key)) or memory.body is None:
        raise Refused(f"Response with id '{name}' not found.", 404)
    if call.method == "GET":
        return memory.body
    del host.memories[key]
    return {"id": name, "object": "response", "deleted": True}


def _models(host: Host, call: Call) -> Json:
    """One list with the fields of both OpenAI and Anthropic, or else Google's."""
    if error_style(host, call) == "google":
        return {"models": [{"name": f"models/{name}"} for name in host.models]}
    common: Json = {"object": "model", "created": 0}
    common |= {"type": "model", "created_at": "1970-01-01T00:00:00Z", "lifecycle": "active"}
    listed = [{"id": name, "display_name": name, "owned_by": host.name, **common} for name in host.models]
    return {"object": "list", "data": listed, "has_more": False}


_GOOGLE = r"/v1(?:alpha|beta1?)?"
_PROJECT = _GOOGLE + r"(?:/projects/[^/]+/locations/[^/]+)?"
_GEMINI = _PROJECT + r"(?:/publishers/google)?/models/(?P<model>[^/:]+)"
_CLAUDE = _PROJECT + r"/publishers/anthropic/models/(?P<model>[^/:]+)"
_NAME = r"/(?P<name>[^/]+)"

# The format that a host must speak, method, path and handler.
_ROUTES: list[tuple[str | None, str, str, Callable[..., Reply | Json]]] = [
    ("chat", "POST", "{root}/chat/completions", partial(_infer, chat.CHAT)),
    ("completions", "POST", "{root}/completions", partial(_infer, chat.COMPLETIONS)),
    ("responses", "POST", "{root}/responses", partial(_infer, responses.RESPONSES)),
    ("messages", "POST", "{root}/messages", partial(_infer, messages.MESSAGES)),
    ("gemini", "POST", _GEMINI + ":(?P<verb>generateContent|streamGenerateContent)", _generate),
    ("messages", "POST", _CLAUDE + ":(?:rawPredict|streamRawPredict)", _raw_predict),
    ("messages", "POST", "{root}/messages/count_tokens", _count_messages),
    ("responses", "POST", "{root}/responses/input_tokens", _count_response),
    ("gemini", "POST", _GEMINI + ":countTokens", _count_gemini),
    ("chat", "POST", "/tokenize", _tokenize),
    ("responses", "GET", "{root}/responses" + _NAME, _stored_response),
    ("responses", "DELETE", "{root}/responses" + _NAME, _stored_response),
    (None, "GET", "{root}/models", _models),
    ("gemini", "GET", _GOOGLE + "/models", _models),
    ("gemini", "POST", _PROJECT + "/cachedContents", cached_contents.create),
    ("gemini", "GET", _PROJECT + "/cachedContents", cached_contents.listing),
    ("gemini", "GET", _PROJECT + "/cachedContents" + _NAME, cached_contents.show),
    ("gemini", "PATCH", _PROJECT + "/cachedContents" + _NAME, cached_contents.extend),
    ("gemini", "DELETE", _PROJECT + "/cachedContents" + _NAME, cached_contents.delete),
    ("chat", "POST", "{root}/caching", context_caching.create),
    ("chat", "GET", "{root}/caching", context_caching.listing),
    ("chat", "GET", "{root}/caching" + _NAME, context_caching.show),
    ("chat", "DELETE", "{root}/caching" + _NAME, context_caching.delete),
    ("gemini", "POST", "/upload" + _GOOGLE + "/files", files.upload_to_google),
    (None, "POST", "{root}/files", files.upload),
    (None, "GET", f"(?:{{root}}|{_GOOGLE})/files", files.listing),
    (None, "GET", f"(?:{{root}}|{_GOOGLE})/files" + _NAME, files.show),
    (None, "GET", "{root}/files" + _NAME + "/content", files.content),
    (None, "DELETE", f"(?:{{root}}|{_GOOGLE})/files" + _NAME, files.delete),
]
