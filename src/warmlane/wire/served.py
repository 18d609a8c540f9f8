"""Who and what served, as replies in OpenAI's and Anthropic's formats name them."""

from typing import Any

from warmlane.core.outcome import Outcome
from warmlane.wire.pieces import as_list
from warmlane.wire.values import at, label

_SELDOM = {"service_tier", "provider", "diagnostics", "prompt_cache_diagnostics", "openrouter_metadata"}


def note_names(outcome: Outcome, reply: dict[str, Any]) -> None:
    outcome.served_model = label(reply.get("model")) or outcome.served_model
    if _SELDOM.isdisjoint(reply):
        return
    outcome.service_tier = label(reply.get("service_tier")) or outcome.service_tier
    outcome.served_by = label(reply.get("provider")) or outcome.served_by
    if isinstance(diagnostics := reply.get("diagnostics") or reply.get("prompt_cache_diagnostics"), dict):
        reason = diagnostics.get("cache_miss_reason") or diagnostics.get("reason")
        outcome.diagnosis = label(reason.get("type") if isinstance(reason, dict) else reason)
    for each in as_list(at(reply, "openrouter_metadata", "endpoints", "available")):
        if at(each, "selected"):
            outcome.served_by = label(each.get("provider"))
