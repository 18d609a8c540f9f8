"""Every rule and switch of a host. All are read at each call, so any may change while it runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from warmlane.sim.billing import Prices


@dataclass(kw_only=True, eq=False)
class Settings:
    # What it serves.
    formats: tuple[str, ...] = ("chat", "completions", "responses", "messages", "gemini")
    roots: tuple[str, ...] = ("/v1",)  # patterns for what precedes `/chat/completions` and the like
    # Whose spelling of usage, and whose small oddities.
    flavor: Literal[
        "generic",
        "vllm",
        "llamacpp",
        "openai",
        "anthropic",
        "gemini",
        "vertex",
        "deepseek",
        "qwen",
        "moonshot",
    ] = "generic"
    models: tuple[str, ...] = ("sim",)  # listed by `/models`
    any_model: bool = True  # serve unlisted names too, by the same rules
    aliases: Mapping[str, str] = field(default_factory=dict)  # names that are answered as another model
    max_body_bytes: int = 128_000_000
    context: int | None = None  # tokens
    prices: Prices = field(default_factory=Prices)

    # Who shares a cache.
    per_key: bool = False  # each API key is an account with its own caches, files and responses
    accounts: Mapping[str, str] = field(default_factory=dict)  # further valid keys, and whose they are
    splits_by: tuple[str, ...] = ()  # body fields or headers whose value selects a separate cache
    pins_by: tuple[str, ...] = ()  # body fields or headers whose value selects a hidden replica
    pin_rpm: int | None = None  # above this many requests a minute, a hint overflows to other replicas
    options: tuple[str, ...] = ()  # other top-level cache fields that it knows
    strict: bool = False  # refuse markers in the wrong dialect and cache fields that it does not know

    # All caches.
    minimum: int = 0  # tokens; a shorter prefix is silently not cached
    renews: bool = True  # a read restarts the lifetime
    readable: Literal["begun", "ended"] = "begun"  # how far the writer's reply must have got
    warmup_s: float = 0.0  # and how much longer storing takes

    # The automatic cache. "units" hits only on whole stored units, as DeepSeek does.
    automatic: Literal["prefix", "units"] | None = "prefix"
    block: int = 16  # tokens
    lifetime_s: float | None = None
    capacity: int | None = None  # tokens on each replica
    keeps_output: bool = False
    holdback: int = 0  # tokens computed again, unless the request adds at least as many
    unit_interval: int = 8192

    # The marked cache. "last" is `cache_control` of which only the last marker counts.
    markers: Literal["cache_control", "breakpoint", "last"] | None = None
    max_markers: int = 4
    lookback: int = 20
    merges_tool_runs: bool = True  # a run of tool calls, or of results, is one look-back position
    keeps_thinking: bool = True  # earlier thinking stays in the prompt after a plain user turn
    thinking_splits_all: bool = False  # thinking settings lose tools and system too, not only messages
    system_messages: bool = True  # Messages takes `role: "system"`
    retentions: tuple[str, ...] = ("in_memory", "24h")

    # Rented objects.
    rents: bool = False
    rent_minimum: int = 0
    delete_stops_rent: bool = True

    # Misbehaviour.
    hit_share: float = 1.0  # of warm prefixes that are honoured
    replicas: int = 1  # hidden, each with its own cache, picked at random
    discounts: bool = True  # False bills a hit in full, whatever `prices` advertises
    reports: Literal["true", "zero", "none"] = "true"
    cold_count: int = 0  # cached tokens claimed on a miss
    states_cost: bool = False  # `usage.cost`
    always_usage: bool = False  # chat streams end with usage on the last choice, asked for or not

    # Latency.
    base_s: float = 0.0
    per_token_s: float = 0.0  # for each input token not read from the cache
    per_output_token_s: float = 0.0
    noise: float = 0.0  # sigma of a log-normal factor on the time to first byte
    sleeps: bool = True  # False answers at once and gives the wait in `x-sim-first-byte-s`

    # What the model says.
    reply: str = "This is a simulated reply."
    calls_tools: bool = False  # answer a user turn by calling the first tool, even when not forced to
    reasoning_tokens: int = 16  # spent when a request asks for thinking
    remembers: int = 1000  # replies kept for `previous_response_id` and diagnostics

    @property
    def default_ttl(self) -> str:
        return next(iter(self.prices.write), "5m")
