"""The cheapest request that renews a cache entry. It keeps everything that the entry depends on."""

import re

from warmlane.core.contract import Contract, Format
from warmlane.wire.document import Document, spliced
from warmlane.wire.members import extended
from warmlane.wire.values import at

MIN_RESPONSES_OUTPUT = b"16"
PLAIN = {
    **dict.fromkeys(("stream", "background", "store"), b"false"),
    "stream_options": b"null",
    "background_options": b"{}",  # a long completion window needs `background`
    "n": b"1",
}


def ping_body(body: bytes, format: Format, contract: Contract) -> bytes:
    document = Document(body)
    members = {name: value for name, value in PLAIN.items() if name in document.fields}
    if format == "messages":
        members["max_tokens"] = (
            b"0" if contract.ping == "zero_tokens" and not _must_answer(document) else b"1"
        )
    elif format == "responses":
        members["store"] = b"false"
        if contract.ping == "prewarm":
            members |= extended(document, "prompt_cache_options", {"prewarm": b"true"})
        else:
            members["max_output_tokens"] = MIN_RESPONSES_OUTPUT
    elif format == "gemini":
        config = "generation_config" if "generation_config" in document.fields else "generationConfig"
        limit = "max_output_tokens" if at(document.get(config), "max_output_tokens") else "maxOutputTokens"
        members |= extended(document, config, {limit: b"1"})
    else:
        # OpenAI's reasoning models refuse `max_tokens`, which is the only name that some other hosts know.
        openai = str(document.get("model")).startswith(("gpt-", "o1", "o3", "o4"))
        given = [name for name in ("max_tokens", "max_completion_tokens") if document.get(name) is not None]
        members |= dict.fromkeys(given or ["max_completion_tokens" if openai else "max_tokens"], b"1")
    return spliced(body, document.put(members))


def _must_answer(document: Document) -> bool:
    forced = at(document.get("tool_choice"), "type") in ("any", "tool")
    return forced or at(document.get("output_config"), "format") is not None


def ping_url(url: str) -> str:
    """Google's paths say whether to stream."""
    url = url.replace(":streamGenerateContent", ":generateContent").replace(
        ":streamRawPredict", ":rawPredict"
    )
    return re.sub(r"alt=sse&?", "", url).rstrip("?&")
