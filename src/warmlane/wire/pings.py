"""The cheapest request that renews a cache entry. It keeps everything that the entry depends on."""

import re

from warmlane.core.contract import Contract, Format
from warmlane.wire.document import Document, spliced, with_members

MIN_RESPONSES_OUTPUT = b"16"


def ping_body(body: bytes, format: Format, contract: Contract) -> bytes:
    document = Document(body)
    members: dict[str, bytes] = {
        name: b"false" for name in ("stream", "background") if name in document.fields
    }
    members |= {"stream_options": b"null"} if "stream_options" in document.fields else {}
    members |= {"n": b"1"} if "n" in document.fields else {}
    if format == "messages":
        members["max_tokens"] = (
            b"0" if contract.ping == "zero_tokens" and not _must_answer(document) else b"1"
        )
    elif format == "responses":
        members["store"] = b"false"
        if contract.ping == "prewarm":
            options = document.fields.get("prompt_cache_options")
            members["prompt_cache_options"] = with_members(options, {"prewarm": b"true"})
        else:
            members["max_output_tokens"] = MIN_RESPONSES_OUTPUT
    elif format == "gemini":
        config = document.fields.get("generationConfig")
        members["generationConfig"] = with_members(config, {"maxOutputTokens": b"1"})
    else:
        # OpenAI's reasoning models refuse `max_tokens`, which is the only name that some other hosts know.
        openai = str(document.get("model")).startswith(("gpt-", "o1", "o3", "o4"))
        given = [name for name in ("max_tokens", "max_completion_tokens") if document.get(name) is not None]
        members |= dict.fromkeys(given or ["max_completion_tokens" if openai else "max_tokens"], b"1")
    return spliced(body, document.put(members))


def _must_answer(document: Document) -> bool:
    choice, output = document.get("tool_choice"), document.get("output_config")
    forced = isinstance(choice, dict) and choice.get("type") in ("any", "tool")
    return forced or (isinstance(output, dict) and output.get("format") is not None)


def ping_url(url: str) -> str:
    """Google's paths say whether to stream."""
    url = url.replace(":streamGenerateContent", ":generateContent").replace(
        ":streamRawPredict", ":rawPredict"
    )
    return re.sub(r"alt=sse&?", "", url).rstrip("?&")
