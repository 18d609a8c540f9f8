"""Gemini's generateContent, on the Gemini API and on Vertex. It takes camelCase and snake_case keys."""

import re
from typing import Any, ClassVar

from warmlane.core.prompt import Prompt
from warmlane.core.usage import Usage
from warmlane.wire import objects
from warmlane.wire.document import Document
from warmlane.wire.format import Tally, WireFormat
from warmlane.wire.history import HistoryReader
from warmlane.wire.pieces import Cutter, Pieces, as_list, cut_tools
from warmlane.wire.values import at, label, whole_number

STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    504: "DEADLINE_EXCEEDED",
}
SIGNATURES = ("thoughtSignature", "thought_signature")
VERTEX_TIERS = {"ON_DEMAND_FLEX": "flex", "ON_DEMAND_PRIORITY": "priority"}


def cut_content(cutter: Cutter, content: dict[str, Any]) -> None:
    cutter.begin("model" if content.get("role") == "model" else "user")
    _cut_parts(cutter, content)


def cut_system(cutter: Cutter, content: dict[str, Any] | None) -> None:
    cutter.begin("system")
    _cut_parts(cutter, content or {})


def _cut_parts(cutter: Cutter, content: dict[str, Any]) -> None:
    for part in as_list(content.get("parts")):
        if part.get("text") is not None:
            cutter.text(part["text"], markable=False, whole=cutter.role == "model")
        elif file := part.get("fileData") or part.get("file_data"):
            cutter.media(file)
            if "/files/" in (uri := file.get("fileUri") or file.get("file_uri") or ""):
                cutter.names(uri)
        elif inline := part.get("inlineData") or part.get("inline_data"):
            cutter.media(inline)
        else:
            cutter.value(part, ignoring=SIGNATURES)
        cutter.sealed(part.get(SIGNATURES[0]) or part.get(SIGNATURES[1]))


class Gemini(WireFormat):
    name = "gemini"
    history = HistoryReader("contents", Pieces(cut_content))
    preamble: ClassVar = {
        "tools": Pieces(cut_tools),
        **dict.fromkeys(("systemInstruction", "system_instruction"), Pieces(cut_system)),
    }
    object_fields = ("cachedContent", "cached_content")
    settings = (*object_fields, "toolConfig", "tool_config")
    notable = re.compile(rb'"(?:error|thoughtSignature)"')
    repeated = b'"usageMetadata"'
    token = re.compile(rb'"parts"')

    def read_options(self, document: Document, prompt: Prompt) -> None:
        super().read_options(document, prompt)
        prompt.manual = at(document.get("cacheControl") or document.get("cache_control"), "mode") == "OFF"

    def output_limit(self, document: Document) -> int | None:
        config = document.get("generationConfig") or document.get("generation_config")
        return whole_number(config, "maxOutputTokens") or whole_number(config, "max_output_tokens")

    def note(self, tally: Tally, event: dict[str, Any]) -> None:
        if isinstance(counts := event.get("usageMetadata"), dict):
            tally.update(counts)
        tally.outcome.served_model = label(event.get("modelVersion")) or tally.outcome.served_model

    def count(self, tally: Tally) -> None:
        counts, usage = tally.counts, tally.outcome.usage
        if (prompt := whole_number(counts, "promptTokenCount")) is None:
            return

        def number(name: str) -> int:
            return whole_number(counts, name) or 0

        def audio(name: str) -> int:
            details = [each for each in as_list(counts.get(name)) if isinstance(each, dict)]
            return sum(whole_number(d, "tokenCount") or 0 for d in details if d.get("modality") == "AUDIO")

        usage.input_tokens = prompt + number("toolUsePromptTokenCount")
        usage.read_tokens = number("cachedContentTokenCount")  # this format leaves zeros out
        usage.output_tokens = number("candidatesTokenCount") + number("thoughtsTokenCount")
        usage.audio_input_tokens = audio("promptTokensDetails")
        usage.audio_read_tokens = audio("cacheTokensDetails")
        usage.audio_output_tokens = audio("candidatesTokensDetails")
        traffic = label(counts.get("trafficType")) or ""
        tally.outcome.service_tier = label(counts.get("serviceTier")) or VERTEX_TIERS.get(traffic)

    def error(self, status: int, code: str, message: str) -> dict[str, Any]:
        kind = STATUSES.get(status, "UNAVAILABLE" if status >= 500 else "INVALID_ARGUMENT")
        return {"error": {"code": status, "message": message, "status": kind}}


class CachedContents(Gemini):
    """The call that creates a cache object. It is billed as a write of the object's tokens."""

    def note(self, tally: Tally, event: dict[str, Any]) -> None:
        super().note(tally, event)
        if tally.keeps_objects and (name := label(event.get("name"))):
            tally.made.append(objects.id_key(name))

    def count(self, tally: Tally) -> None:
        if (tokens := whole_number(tally.counts, "totalTokenCount")) is not None:
            tally.outcome.usage = Usage(tokens, read_tokens=0, write_tokens=tokens, output_tokens=0)
