"""Real requests, replayed in order, get the status, reads and writes that real hosts gave them."""

import json
from urllib.parse import urlsplit

import pytest

from tests.support.needs import shared
from warmlane.sim import Endpoint, Router, presets


def routed(model, host, tag):
    return lambda: Router(models={model: [Endpoint(host(), tag, tag.title())]})


# Names in brackets only warm the cache: the call that did so for the real host was not recorded.
SEQUENCES = [
    (presets.anthropic, "anthropic", "stream_1_write stream_2_read"),
    (presets.anthropic, "anthropic", "stream_mixed_ttl_1 stream_mixed_ttl_2"),
    (presets.anthropic, "anthropic", "tool_loop_1_write tool_loop_2_read_write tool_loop_3_read_write"),
    (presets.anthropic, "anthropic", "thinking_write stream_thinking_read"),
    (presets.anthropic, "anthropic", "stream_tool_call_below_minimum tool_call_write_mixed_ttl"),
    (presets.deepseek, "deepseek", "chat_1_cold chat_2_read stream_reasoning_read"),
    (presets.gemini, "gemini", "error_400_too_small error_403_cache_gone"),
    (presets.gemini, "gemini", "explicit_1_create explicit_2_use explicit_3_patch explicit_4_delete"),
    (presets.gemini, "gemini", "[stream_implicit_read] stream_implicit_read"),
    (presets.vertex, "vertex", "explicit_1_create explicit_2_use"),
    (presets.openai_old, "openai_chat", "automatic_1_cold automatic_2_read stream_read"),
    (lambda: presets.openai_old(any_model=False), "openai_chat", "error_404"),
    (presets.openai_new, "openai_chat", "breakpoint_1_write breakpoint_2_read"),
    (presets.openai_new, "openai_responses", "breakpoint_1_write breakpoint_2_read"),
    (
        lambda: presets.openai_old(reasoning_tokens=1900),
        "openai_responses",
        "reasoning_tool_1_cold reasoning_tool_2_read error_400",
    ),
    (presets.llamacpp, "llamacpp", "[stream_read] stream_read"),
    (lambda: presets.reseller(cold_count=192), "xai", "responses_1_first_call responses_2_read"),
    (
        # With this seed the host honours the first warm prefix and not the second, as Groq did.
        lambda: presets.reseller(roots=("/openai/v1",), hit_share=0.5, seed=1),
        "groq",
        "[chat_2_read] chat_2_read chat_3_miss_after_hit",
    ),
    (
        routed("anthropic/claude-sonnet-4.6", presets.anthropic, "anthropic"),
        "openrouter",
        "claude_1_write claude_2_read_write",
    ),
    (
        routed("google/gemini-2.5-flash", presets.routed_gemini, "google-ai-studio"),
        "openrouter",
        "gemini_1_write_and_read_overlap gemini_2_read",
    ),
    (routed("openai/gpt-4o-mini", presets.openai_old, "openai"), "openrouter", "stream_1_cold stream_2_read"),
    (routed("openai/gpt-5.6-sol", presets.openai_new, "openai"), "openrouter", "responses_write"),
]


def claimed(got):
    """The input, read and write counts that a reply states, in any format."""
    usage = {}
    for event in got.events or [got.json]:
        holder = event.get("message") or event.get("response") or event
        usage |= holder.get("usage") or holder.get("usageMetadata") or {}
    if "cache_read_input_tokens" in usage:
        read, written = usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"]
        return usage["input_tokens"] + read + written, read, written
    if "promptTokenCount" in usage:
        return usage["promptTokenCount"], usage.get("cachedContentTokenCount", 0), 0
    if "totalTokenCount" in usage:
        return usage["totalTokenCount"], 0, usage["totalTokenCount"]
    details = usage.get("prompt_tokens_details") or usage["input_tokens_details"]
    total = usage.get("prompt_tokens") or usage["input_tokens"]
    return total, details["cached_tokens"], details.get("cache_write_tokens", 0)


def as_ours(request, made, signature):
    """Swap the ids that the real host issued for those that the simulated one did."""
    url, body = urlsplit(request["url"]), request["body"]
    path = f"{url.path}?{url.query}"
    if made and "/cachedContents/" in path:
        path = f"/v1beta/{made}"
    if made and "cachedContent" in (body or {}):
        body["cachedContent"] = made
    for item in (body or {}).get("input", ()):
        if "encrypted_content" in item:
            item["encrypted_content"] = signature
    return request["method"], path, body


@pytest.mark.parametrize(
    ("site", "folder", "names"),
    SEQUENCES,
    ids=[f"{folder}/{names.split()[0]}" for _, folder, names in SEQUENCES],
)
async def test_sequence(start, clock, site, folder, names):
    client, made, signature = await start(site()), None, None
    for name in names.split():
        recording = json.loads(shared(f"recordings/{folder}/{name.strip('[]')}.json").read_text())
        real, expected = recording["response"], recording["expected"]
        got = await client.send(*as_ours(recording["request"], made, signature))
        clock.advance(5)
        assert got.status == real["status"], got.text
        if got.status != 200:
            assert got.error.keys() == real["body"]["error"].keys()
            assert got.error["message"][:40] == real["body"]["error"]["message"][:40]
            continue
        if not got.events:
            made = got.json.get("name", made)
            signature = got.json.get("output", [{}])[0].get("encrypted_content", signature)
        if name.startswith("[") or expected["input_total"] is None:
            continue
        total, *counts = claimed(got)
        for ours, theirs in zip(counts, (expected["cache_read"], expected["cache_write"]), strict=True):
            assert bool(ours) == bool(theirs), name
            assert ours / total == pytest.approx(theirs / expected["input_total"], abs=0.1), name
