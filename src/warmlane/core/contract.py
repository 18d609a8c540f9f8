"""What a host's cache does for one model. The catalogue fills these in; decisions never ask who sells it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Format = Literal["chat", "completions", "responses", "messages", "gemini"]

Count = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]


class Terms(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Base of the values that users can write in TOML, where a misspelt key must be an error."""


class Lifetime(Terms, frozen=True, kw_only=True):
    ttl: str  # as a request spells it: "5m", "1h"
    seconds: Amount
    write_factor: Amount  # replaces the input price for the tokens written


class Markers(Terms, frozen=True, kw_only=True):
    """How a request asks for cache entries."""

    # cache_control and breakpoint go on a block; lifetime_option is one setting for the whole request.
    dialect: Literal["cache_control", "breakpoint", "lifetime_option"]
    lifetimes: Annotated[tuple[Lifetime, ...], Meta(min_length=1)]  # the default first, then longer ones
    limit: Count = 4
    look_back: Count | None = None  # positions searched from each marker, its own included; None: any
    tool_runs_count_once: bool = False  # a run of tool calls, or of tool results, is one position
    read_factor: Amount | None = None  # where marked reads are priced apart from automatic ones
    replaces_automatic: bool = False  # a marked request neither reads nor writes the automatic cache


class Rental(Terms, frozen=True, kw_only=True):
    """Cache objects that are created by a call of their own and billed by the hour."""

    api: Literal["gemini", "vertex", "moonshot"]
    min_tokens: Count = 0
    min_ttl_s: Amount = 60
    read_factor: Amount | None = None  # where it differs from the automatic cache's
    write_factor: Amount = 1  # creation


class Hint(Terms, frozen=True, kw_only=True):
    """Where a host takes a conversation id that keeps requests on one of its machines."""

    field: str | None = None
    header: str | None = None


class Contract(Terms, frozen=True, kw_only=True):
    automatic: bool = True  # caches without being asked
    # Where an automatic entry can be read: at any shared prefix, or only where an earlier prompt ended.
    reads_at: Literal["prefix", "prompt_end"] = "prefix"
    readable: Literal["first_byte", "reply_end", "later"] = "first_byte"
    min_tokens: Count = 0
    block_tokens: Annotated[int, Meta(ge=1)] = 1
    shortfall_tokens: Count = 0  # by how much more than a block a good hit may fall short
    lifetime_s: Amount = 300  # of an automatic entry
    read_renews: bool = True
    read_factor: Amount | None = None  # used only where the price list has no read price
    write_factor: Amount = 1  # of an automatic entry; likewise
    markers: Markers | None = None
    rental: Rental | None = None
    hint: Hint | None = None  # set only where a hint helps
    key_splits_cache: bool = False  # requests with different `prompt_cache_key`s share nothing
    ping: Literal["zero_tokens", "prewarm", "one_token"] | None = None  # the cheapest legal refresh


class Reporting(Terms, frozen=True, kw_only=True):
    """How to read a host's usage figures."""

    # "always": a missing read count is a miss. "optional": it is unknown. "never": even a 0 means nothing.
    reads: Literal["always", "optional", "never"] = "optional"
    input_includes_cache: bool | None = None  # None: as the format defines it
    reasoning_outside_output: bool = False
    streams_usage_unasked: bool = False  # chat streams need no `include_usage`
    states_cost: bool = True  # believe a charge in the reply, if there is one
