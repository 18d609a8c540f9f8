"""Hosts that behave like real ones. Each takes any `Host` field as a keyword, which overrides its own.

A `model` picks that model's minimum, prices and quirks. The host then serves any name by those rules.
Factors follow the providers' documentation of late 2026; base prices are only plausible.
"""

import re
from typing import Any, TypeVar

from warmlane.sim.billing import Prices
from warmlane.sim.host import Host

T = TypeVar("T")

_OPENAI_STYLE = ("chat", "completions", "responses")
_ENGINE = (*_OPENAI_STYLE, "messages")


def _host(changes: dict[str, Any], **fields: Any) -> Host:
    return Host(**fields | changes)


def _paid(changes: dict[str, Any], flavor: str, model: str, **fields: Any) -> Host:
    common = {"name": flavor, "flavor": flavor, "models": (model,), "strict": True, "per_key": True}
    return _host(changes, **common | fields)


def _is(model: str, pattern: str) -> bool:
    """Patterns spell 4.5 as 4-5; a name may spell it either way."""
    return re.search(pattern, model.replace(".", "-")) is not None


def _by_model(model: str, table: dict[str, T], otherwise: T) -> T:
    return next((value for pattern, value in table.items() if _is(model, pattern)), otherwise)


def vllm(**changes: Any) -> Host:
    return _host(
        changes, name="vllm", flavor="vllm", formats=_ENGINE, keeps_output=True, splits_by=("cache_salt",)
    )


def llamacpp(**changes: Any) -> Host:
    """Exact to the token. It ignores `cache_salt`, and stores no responses."""
    return _host(
        changes,
        name="llamacpp",
        flavor="llamacpp",
        formats=_ENGINE,
        roots=("/v1", ""),
        block=1,
        keeps_output=True,
        options=("cache_prompt",),
        remembers=0,
    )


def ollama(**changes: Any) -> Host:
    """It caches, and never says so."""
    return _host(
        changes,
        name="ollama",
        formats=_ENGINE,
        block=1,
        keeps_output=True,
        lifetime_s=300,
        reports="none",
        remembers=0,
    )


def reseller(**changes: Any) -> Host:
    """An honest OpenAI-compatible host that states its charge: the base for misbehaving ones."""
    return _host(
        changes,
        name="reseller",
        formats=_OPENAI_STYLE,
        prices=Prices(1.0, 3.0, read=0.1),
        block=64,
        lifetime_s=300,
        per_key=True,
        states_cost=True,
        pins_by=("prompt_cache_key", "x-session-affinity"),
    )


def anthropic(model: str = "claude-sonnet-4-6", **changes: Any) -> Host:
    minimums = {
        "fable|mythos|opus-5|(sonnet|haiku)-5-[5-9]": 512,
        "opus-4-7|haiku-3-5|3-5-haiku": 2048,
        "opus-4-[56]|haiku-4-5": 4096,
    }
    base = _by_model(model, {"haiku": 1.0, "opus": 5.0, "fable|mythos": 10.0}, 3.0)
    prices = Prices(
        base,
        5 * base,
        read=_by_model(model, {"(fable|mythos)-5-[12]": 0.025, "(opus|sonnet)-5-[56]": 0.05}, 0.1),
        write={"5m": 1.25, "1h": 2.0},
        long_context=(100_000, 5.0, 5.0) if _is(model, "haiku-5-5") else None,
    )
    return _paid(
        changes,
        "anthropic",
        model,
        formats=("messages",),
        prices=prices,
        automatic=None,
        markers="cache_control",
        options=("cache_control",),
        minimum=_by_model(model, minimums, 1024),
        keeps_thinking=_is(model, r"fable|mythos|opus-4-[5-9]|sonnet-4-[6-9]|[a-z]-5\b"),
        system_messages=_is(model, "fable|mythos|opus-(4-8|5)|(sonnet|haiku)-5-[5-9]"),
        max_body_bytes=32_000_000,
    )


def vertex_claude(model: str = "claude-sonnet-4-6", **changes: Any) -> Host:
    """Only the `rawPredict` paths, and one cache whichever token asks."""
    fields = {"name": "vertex", "roots": ("/none",), "per_key": False, "max_body_bytes": 30_000_000}
    return anthropic(model, **fields | changes)


def openai_new(model: str = "gpt-5.6", **changes: Any) -> Host:
    """GPT-5.6 and later: breakpoints, a write fee, and a key that splits the cache."""
    read = _by_model(model, {"gpt-6-[1-9]": 0.05}, 0.1)
    return _paid(
        changes,
        "openai",
        model,
        formats=("chat", "responses"),
        prices=Prices(5.0, 30.0, read, {"30m": 1.25, "12h": 2.5}, long_context=(272_000, 2.0, 1.5)),
        automatic=None,
        markers="breakpoint",
        minimum=1024,
        options=("prompt_cache_options", "prompt_cache_retention"),
        splits_by=("prompt_cache_key",),
    )


def openai_old(model: str = "gpt-5", **changes: Any) -> Host:
    """Before GPT-5.6: automatic, with a key that routes. Give it `replicas` to make the key matter."""
    prices = {
        "4o-mini": Prices(0.15, 0.6, 0.5),
        "4o": Prices(2.5, 10.0, 0.5),
        "gpt-4-1": Prices(2.0, 8.0, 0.25),
    }
    return _paid(
        changes,
        "openai",
        model,
        formats=_OPENAI_STYLE,
        prices=_by_model(model, prices, Prices(1.25, 10.0, 0.1)),
        block=_by_model(model, {"gpt-5-5": 2048}, 128),
        minimum=1024,
        lifetime_s=1800,
        keeps_output=True,
        options=("prompt_cache_retention",),
        retentions=("24h",) if _is(model, "gpt-5-5") else ("in_memory", "24h"),
        pins_by=("prompt_cache_key",),
        pin_rpm=15,
    )


def azure(model: str = "gpt-5", **changes: Any) -> Host:
    """OpenAI's rules under Azure's paths, with the short retention as the default of older models."""
    fields: dict[str, Any] = {"name": "azure", "roots": ("/openai/v1", "/openai/deployments/[^/]+")}
    if _is(model, "gpt-5-[6-9]|gpt-6"):
        return openai_new(model, **fields | changes)
    return openai_old(model, **fields | {"lifetime_s": _by_model(model, {"gpt-5-5": 1800}, 300)} | changes)


def gemini(model: str = "gemini-2.5-flash", **changes: Any) -> Host:
    """The implicit cache promises nothing: lower `hit_share` to make it so."""
    fourth = model.startswith("gemini-4")
    base, output, rent = _by_model(model, {"pro": (1.25, 10.0, 4.5)}, (0.3, 2.5, 1.0))
    return _paid(
        changes,
        "gemini",
        model,
        formats=("gemini",),
        prices=Prices(base, output, read=0.05 if fourth else 0.1, rent=rent),
        block=2048,  # undocumented; recorded repeats miss about a sixth of their prompt
        minimum=_by_model(model, {"gemini-2": 2048}, 4096),
        lifetime_s=300,
        holdback=2050 if fourth else 0,
        options=("cacheControl",),
        rents=not fourth,
        rent_minimum=_by_model(model, {"gemini-2-5-flash": 1024, "gemini-2": 2048}, 4096),
    )


def vertex(model: str = "gemini-2.5-flash", **changes: Any) -> Host:
    """Gemini on Vertex. For Claude there, see `vertex_claude`."""
    least = _by_model(model, {"gemini-2": 2048}, 4096)
    minimum = _by_model(model, {"3-flash-preview|3-1-pro-preview|3-[78]-flash": 6144}, least)
    fields = {"name": "vertex", "flavor": "vertex", "per_key": False, "options": ()}
    return gemini(model, **fields | {"minimum": minimum, "rent_minimum": least} | changes)


def routed_gemini(model: str = "gemini-2.5-flash", **changes: Any) -> Host:
    """Gemini as a `Router` sells it: the last marker rents five minutes, which reads do not renew."""
    list_prices = gemini(model).prices
    write = list_prices.read + list_prices.rent * 5 / 60 / list_prices.input
    prices = Prices(list_prices.input, list_prices.output, list_prices.read, {"5m": write})
    fields = {"prices": prices, "markers": "last", "minimum": 1024, "renews": False}
    return gemini(model, **fields | changes)


def deepseek(model: str = "deepseek-v4-flash", **changes: Any) -> Host:
    """Whole units, readable two seconds after the reply begins, at half price off peak."""
    base, hit, output = _by_model(model, {"pro": (1.32, 0.044, 3.96)}, (0.3, 0.006, 1.2))
    return _paid(
        changes,
        "deepseek",
        model,
        formats=_OPENAI_STYLE,
        roots=("/v1", ""),
        prices=Prices(base, output, read=hit / base, off_peak=0.5),
        automatic="units",
        block=128,
        lifetime_s=12 * 3600,
        warmup_s=2.0,
        keeps_output=True,
        splits_by=("user_id",),
        always_usage=True,
    )


def qwen(model: str = "qwen3-max", **changes: Any) -> Host:
    """Implicit without a marker and explicit with one; readable only once the reply has ended."""
    fourth = model.startswith("qwen4")
    write = {"5m": 1.25, "1h": 2.0} if fourth else {"5m": 1.25}
    return _paid(
        changes,
        "qwen",
        model,
        formats=("chat", "responses"),
        roots=("/v1", "/compatible-mode/v1"),
        prices=Prices(1.2, 6.0, read=0.2, write=write, explicit_read=0.05 if fourth else 0.1),
        markers="cache_control",
        block=128,
        minimum=1024,
        lifetime_s=300,
        readable="ended",
    )


def moonshot(model: str = "kimi-k3", **changes: Any) -> Host:
    """K3 takes a lifetime, K2 is plainly automatic, and `moonshot-v1` models rent objects instead."""
    fields: dict[str, Any] = {"prices": Prices(0.6, 2.5, read=0.17)}
    if model.startswith("moonshot-v1"):  # the launch prices, at 7.2 yuan to the dollar
        prices = Prices(60 / 7.2, 60 / 7.2, read=0.0, create=0.4, rent=600 / 7.2, hit_fee=0.02 / 7.2)
        fields = {"prices": prices, "automatic": None, "rents": True}
    elif "k2" not in model:
        fields = {
            "prices": Prices(3.0, 15.0, 0.1, {"5m": 1.0, "1h": 2.0}),
            "options": ("prompt_cache_options",),
        }
    return _paid(
        changes,
        "moonshot",
        model,
        formats=("chat", "messages"),
        roots=("/v1", "/anthropic/v1"),
        block=256,
        lifetime_s=300,
        **fields,
    )
