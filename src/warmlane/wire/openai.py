"""What Chat Completions, Completions and Responses share: usage, errors and content parts."""

from typing import Any

from msgspec import Struct

from warmlane.core.prompt import BLOCK, MARKABLE
from warmlane.wire.format import Tally, WireFormat
from warmlane.wire.pieces import Cutter, as_list
from warmlane.wire.served import note_names
from warmlane.wire.values import MAX_CHARGE_USD, Tokens, at, number, typed

TEXT_PARTS = ("text", "input_text", "output_text")
MARKABLE_MEDIA = ("image_url", "input_image", "file", "input_file", "input_audio")
OTHER_MEDIA = ("video_url", "audio_url", "input_video", "video")
TICKS_PER_USD = 1e10


class Details(Struct, gc=False):
    cached_tokens: Tokens = None
    cache_write_tokens: Tokens = None
    cache_creation_input_tokens: Tokens = None  # Alibaba
    created_cache_tokens: Tokens = None  # vLLM
    cache_write_tokens_details: "Details | None" = None
    ttl_12h_tokens: Tokens = None
    ttl_1h_tokens: Tokens = None
    audio_tokens: Tokens = None
    reasoning_tokens: Tokens = None


class Counts(Struct, gc=False):
    """Chat's names, then those of Responses, then other hosts' own."""

    prompt_tokens: Tokens = None
    completion_tokens: Tokens = None
    prompt_tokens_details: Details | None = None
    completion_tokens_details: Details | None = None
    input_tokens: Tokens = None
    output_tokens: Tokens = None
    input_tokens_details: Details | None = None
    output_tokens_details: Details | None = None
    cached_tokens: Tokens = None
    prompt_cache_hit_tokens: Tokens = None
    cache_read_input_tokens: Tokens = None


_NO_DETAILS = Details()


class OpenAIFormat(WireFormat):
    def note(self, tally: Tally, event: dict[str, Any]) -> None:
        note_names(tally.outcome, event)
        if isinstance(usage := event.get("usage"), dict):
            tally.update(usage)

    def count(self, tally: Tally) -> None:
        counts, usage = typed(tally.counts, Counts), tally.outcome.usage
        details = counts.prompt_tokens_details or counts.input_tokens_details or _NO_DETAILS
        usage.input_tokens = counts.input_tokens if counts.prompt_tokens is None else counts.prompt_tokens
        usage.output_tokens = (
            counts.output_tokens if counts.completion_tokens is None else counts.completion_tokens
        )
        reads = (
            details.cached_tokens,
            counts.cached_tokens,
            counts.prompt_cache_hit_tokens,
            counts.cache_read_input_tokens,
        )
        usage.read_tokens = reads[0] or max([read for read in reads if read is not None], default=None)
        usage.write_tokens = (
            details.cache_write_tokens or details.cache_creation_input_tokens or details.created_cache_tokens
        )
        usage.audio_input_tokens = details.audio_tokens or 0
        if split := details.cache_write_tokens_details:
            usage.long_write_tokens = split.ttl_12h_tokens or split.ttl_1h_tokens or 0
        if output := counts.completion_tokens_details or counts.output_tokens_details:
            usage.audio_output_tokens = output.audio_tokens or 0
            if tally.reporting.reasoning_outside_output and usage.output_tokens is not None:
                usage.output_tokens += output.reasoning_tokens or 0
        if tally.reporting.input_includes_cache is False and usage.input_tokens is not None:
            usage.input_tokens += (usage.read_tokens or 0) + (usage.write_tokens or 0)
        usage.stated_usd = stated_usd(tally.counts)

    def error(self, status: int, code: str, message: str) -> dict[str, Any]:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def stated_usd(counts: dict[str, Any]) -> float | None:
    if "cost" not in counts and "cost_in_usd_ticks" not in counts:
        return None
    if (ticks := number(counts.get("cost_in_usd_ticks"), MAX_CHARGE_USD * TICKS_PER_USD)) is not None:
        return ticks / TICKS_PER_USD
    cost = number(counts.get("cost"), MAX_CHARGE_USD)
    if cost is not None and counts.get("is_byok") is True:
        # With the caller's own provider key, `cost` is only the router's fee.
        provider_cost = number(at(counts, "cost_details", "upstream_inference_cost"), MAX_CHARGE_USD)
        return None if provider_cost is None else cost + provider_cost
    return cost


def cut_content(cutter: Cutter, content: object, *, markable: bool, whole: bool) -> None:
    for part in as_list(content):
        if isinstance(part, str):
            cutter.text(part, markable=markable, whole=whole)
            continue
        kind = part.get("type")
        if kind in TEXT_PARTS:
            cutter.text(part["text"], markable=markable, whole=whole)
        elif kind in MARKABLE_MEDIA or kind in OTHER_MEDIA:
            cutter.media(part, MARKABLE if markable and kind in MARKABLE_MEDIA else BLOCK)
            cutter.names((part["file"] if kind == "file" else part).get("file_id"))
        else:
            cutter.value(part)
        cutter.marker(part)
