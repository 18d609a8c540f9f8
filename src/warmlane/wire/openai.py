"""What Chat Completions, Completions and Responses share: usage, errors and content parts."""

from typing import Any

from warmlane.core.prompt import BLOCK, MARKABLE
from warmlane.wire.format import Tally, WireFormat, first_number, note_names, whole_number
from warmlane.wire.pieces import Cutter, as_list

TEXT_PARTS = ("text", "input_text", "output_text")
MARKABLE_MEDIA = ("image_url", "input_image", "file", "input_file", "input_audio")
OTHER_MEDIA = ("video_url", "audio_url", "input_video", "video")
TICKS_PER_USD = 1e10


class OpenAIFormat(WireFormat):
    def note(self, tally: Tally, event: dict[str, Any]) -> None:
        note_names(tally.outcome, event)
        if isinstance(usage := event.get("usage"), dict):
            tally.counts.update(usage)

    def count(self, tally: Tally) -> None:
        counts, usage = tally.counts, tally.outcome.usage
        details = counts.get("prompt_tokens_details") or counts.get("input_tokens_details")
        output_details = counts.get("completion_tokens_details") or counts.get("output_tokens_details")
        usage.input_tokens = first_number(counts, ("prompt_tokens",), ("input_tokens",))
        usage.output_tokens = first_number(counts, ("completion_tokens",), ("output_tokens",))
        usage.read_tokens = whole_number(details, "cached_tokens")
        if usage.read_tokens is None:
            names = ("cached_tokens",), ("prompt_cache_hit_tokens",), ("cache_read_input_tokens",)
            usage.read_tokens = first_number(counts, *names)
        if details:
            names = ("cache_write_tokens",), ("cache_creation_input_tokens",), ("created_cache_tokens",)
            usage.write_tokens = first_number(details, *names)
            usage.audio_input_tokens = whole_number(details, "audio_tokens") or 0
        if usage.write_tokens:
            split = "cache_write_tokens_details"
            long = first_number(details, (split, "ttl_12h_tokens"), (split, "ttl_1h_tokens"))
            usage.long_write_tokens = long or 0
        if output_details:
            usage.audio_output_tokens = whole_number(output_details, "audio_tokens") or 0
            if tally.reporting.reasoning_outside_output and usage.output_tokens is not None:
                usage.output_tokens += whole_number(output_details, "reasoning_tokens") or 0
        if tally.reporting.input_includes_cache is False and usage.input_tokens is not None:
            usage.input_tokens += (usage.read_tokens or 0) + (usage.write_tokens or 0)
        usage.stated_usd = stated_usd(counts)

    def error(self, status: int, code: str, message: str) -> dict[str, Any]:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def stated_usd(counts: dict[str, Any]) -> float | None:
    if (ticks := _amount(counts.get("cost_in_usd_ticks"))) is not None:
        return ticks / TICKS_PER_USD
    cost = _amount(counts.get("cost"))
    if cost is not None and counts.get("is_byok") is True:
        # With the caller's own provider key, `cost` is only the router's fee.
        details = counts.get("cost_details")
        provider_cost = _amount(details.get("upstream_inference_cost")) if isinstance(details, dict) else None
        return None if provider_cost is None else cost + provider_cost
    return cost


def _amount(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 <= value < 1e15 else None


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
