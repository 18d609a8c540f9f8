import dataclasses
import subprocess
import sys
from typing import get_args

import pytest

from warmlane.catalog import Catalog, Endpoint
from warmlane.catalog.builtin import builtin
from warmlane.catalog.contracts import check_rules
from warmlane.catalog.listed import price_sources
from warmlane.core.contract import Format, Hint
from warmlane.core.errors import InputError

CATALOG = Catalog()
ENGINES = {"vllm", "sglang", "trtllm", "tgi", "llamacpp", "ollama"}
NO_ADDRESS = ENGINES | {"azure", "openai-compatible"}
HOSTED = {"anthropic", "openai", "gemini", "vertex", "deepseek", "alibaba", "moonshot", "zai", "openrouter"}
HOSTED |= {"groq", "fireworks", "together", "deepinfra", "xai", "mistral"}


def contract(provider, model, format="chat"):
    return CATALOG.provider(provider).contract(model, format)


def lifetimes(provider, model, format):
    return [(life.ttl, life.write_factor) for life in contract(provider, model, format).markers.lifetimes]


def test_names():
    assert CATALOG.names() == sorted(HOSTED | NO_ADDRESS)


@pytest.mark.parametrize("name", CATALOG.names())
def test_every_entry_is_valid_dated_and_sourced(name):
    provider = CATALOG.provider(name)
    check_rules((), builtin(name)[1], name)
    assert provider.checked and provider.sources
    assert provider.self_hosted == (name in ENGINES)
    assert provider.router == (name == "openrouter")
    assert (provider.url is None) == (name in NO_ADDRESS)
    assert provider.price_source is None or provider.price_source in price_sources()
    for format in get_args(Format):
        assert provider.contract("unheard-of", format).lifetime_s >= 300


def test_loading_leaves_the_slow_libraries_alone():
    script = """
import sys
from warmlane.catalog import Catalog, PriceList, Prices, preload_prices
catalog = Catalog({"openai": {"cache": {"min_tokens": 1}}})
assert PriceList(catalog.provider("vllm"), Prices(input=1, output=2)).rates("m", "chat", 1, 0)
assert not {"genai_prices", "pydantic"} & sys.modules.keys()
preload_prices()
assert "genai_prices.data" in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_unknown_provider_gets_a_suggestion():
    with pytest.raises(InputError, match=r"Did you mean 'llamacpp'.*anthropic, azure"):
        CATALOG.provider("llama.cpp")


def test_providers_are_frozen_and_contracts_memoised():
    with pytest.raises(dataclasses.FrozenInstanceError):
        CATALOG.provider("groq").url = "https://example.com"
    assert contract("openai", "gpt-5") is contract("openai", "gpt-5")


@pytest.mark.parametrize(
    ("provider", "model", "format", "minimum"),
    [
        ("anthropic", "claude-sonnet-4-6", "messages", 1024),
        ("anthropic", "claude-sonnet-5", "messages", 1024),
        ("anthropic", "claude-sonnet-5-5", "messages", 512),
        ("anthropic", "claude-opus-4-20250514", "messages", 1024),
        ("anthropic", "claude-opus-4-7", "messages", 2048),
        ("anthropic", "claude-opus-4-8", "messages", 1024),
        ("anthropic", "claude-3-5-haiku-latest", "messages", 2048),
        ("anthropic", "claude-haiku-4-5-20251001", "messages", 4096),
        ("vertex", "claude-opus-4-5@20251101", "messages", 4096),
        ("azure", "claude-fable-5-1", "messages", 512),
        ("openrouter", "anthropic/claude-opus-4.6", "chat", 4096),
        ("openrouter", "anthropic/claude-4.6-opus-20260205:beta", "responses", 4096),
        ("gemini", "models/gemini-2.5-flash", "gemini", 2048),
        ("gemini", "gemini-3.8-flash", "gemini", 4096),
        ("vertex", "projects/p/locations/global/publishers/google/models/gemini-3.8-flash", "gemini", 6144),
        ("alibaba", "qwen3-max", "chat", 1024),
    ],
)
def test_minimums_in_every_spelling(provider, model, format, minimum):
    assert contract(provider, model, format).min_tokens == minimum


def test_claude():
    direct = contract("anthropic", "claude-fable-5-1", "messages")
    assert (direct.automatic, direct.ping, direct.read_factor) == (False, "zero_tokens", 0.025)
    assert (direct.markers.look_back, direct.markers.tool_runs_count_once) == (20, True)
    assert contract("anthropic", "claude-fable-5-1", "chat").markers is None
    routed = contract("openrouter", "anthropic/claude-fable-5.1")
    assert (routed.automatic, routed.hint) == (False, Hint(field="session_id"))
    assert not routed.markers.tool_runs_count_once
    assert lifetimes("openrouter", "anthropic/claude-fable-5.1", "chat") == [("5m", 1.25), ("1h", 2)]


@pytest.mark.parametrize("model", ["gpt-4o-mini", "gpt-5-2025-08-07", "gpt-5.5", "o3"])
def test_older_openai_models_take_a_key_and_no_markers(model):
    old = contract("openai", model)
    assert (old.hint, old.markers, old.key_splits_cache) == (Hint(field="prompt_cache_key"), None, False)
    assert contract("azure", model).lifetime_s == (1800 if model == "gpt-5.5" else 300)


@pytest.mark.parametrize("model", ["gpt-5.6-sol", "gpt-6-astra", "gpt-6.1-terra"])
def test_newer_openai_models_take_breakpoints_and_no_key(model):
    new = contract("openai", model, "responses")
    assert (new.hint, new.key_splits_cache, new.reads_at, new.ping) == (None, True, "prompt_end", "prewarm")
    assert lifetimes("openai", model, "responses") == [("30m", 1.25), ("12h", 2.5)]
    assert lifetimes("openai", model, "chat") == [("30m", 1.25)]
    assert lifetimes("openrouter", f"openai/{model}", "responses") == [("30m", 1.25)]
    assert contract("azure", model).hint == Hint(field="prompt_cache_key")


def test_rentals():
    assert contract("gemini", "gemini-2.5-flash", "gemini").rental.min_tokens == 1024
    on_vertex = contract("vertex", "gemini-2.5-flash", "gemini").rental
    assert (on_vertex.api, on_vertex.min_tokens) == ("vertex", 2048)
    assert contract("moonshot", "moonshot-v1-128k").rental.api == "moonshot"
    assert contract("gemini", "gemini-4-argon", "gemini").rental is None
    assert contract("openrouter", "google/gemini-2.5-flash").rental is None


def test_other_hosts():
    qwen = contract("alibaba", "qwen3.7-max")
    assert (qwen.read_factor, qwen.markers.read_factor, qwen.markers.replaces_automatic) == (0.2, 0.1, True)
    assert contract("alibaba", "qwen3.7-max", "responses").markers is None
    assert contract("deepseek", "deepseek-flash").reads_at == "prompt_end"
    assert lifetimes("moonshot", "kimi-k3", "chat") == [("5m", 1), ("1h", 2)]
    assert contract("groq", "openai/gpt-oss-20b").lifetime_s == 7200
    assert not contract("groq", "llama-3.3-70b-versatile").automatic
    assert contract("xai", "grok-4.3").hint == Hint(header="x-grok-conv-id")
    assert contract("xai", "grok-4.3", "responses").hint == Hint(field="prompt_cache_key")
    assert (contract("vllm", "m").lifetime_s, contract("ollama", "qwen3:4b").lifetime_s) == (86400, 300)
    assert contract("openai-compatible", "claude-opus-5", "messages").markers is None


def test_reporting():
    chat = {name: CATALOG.provider(name).reporting("chat") for name in CATALOG.names()}
    unasked = {name for name in chat if chat[name].streams_usage_unasked}
    assert unasked == {"llamacpp", "deepseek", "mistral", "zai", "openrouter", "groq"}
    assert {name for name in chat if chat[name].reasoning_outside_output} == {"xai"}
    assert not CATALOG.provider("xai").reporting("responses").reasoning_outside_output
    assert [chat[name].reads for name in ("groq", "vllm", "ollama")] == ["always", "optional", "never"]
    assert not chat["azure"].states_cost


def test_endpoints_differ_by_format():
    deepseek = CATALOG.provider("deepseek")
    assert deepseek.endpoint("chat") == Endpoint(salt_field="user_id")
    assert deepseek.endpoint("messages") == Endpoint(api_path="/anthropic/v1", auth_header="x-api-key")
    assert CATALOG.provider("groq").api_path == "/openai/v1"
    assert CATALOG.provider("llamacpp").salt_field is None
