"""The one cost function."""

from msgspec import Struct

from warmlane.core.usage import Usage

NANO_PER_USD = 1_000_000_000


class Rates(Struct, frozen=True, kw_only=True, omit_defaults=True, cache_hash=True):
    """USD per million tokens, for one model at one host, at one hour and prompt size."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_long: float
    audio_input: float | None = None  # None: priced as text
    audio_cache_read: float | None = None
    audio_output: float | None = None
    storage_per_hour: float | None = None
    # Rent that a router adds to each write, in place of a write price (OpenRouter's Gemini).
    write_rent_hours: float = 0


def cost_usd(usage: Usage, rates: Rates) -> float | None:
    """What the counts come to. An unreported read count is priced as a miss."""
    if usage.input_tokens is None:
        return None
    read = min(usage.read_tokens or 0, usage.input_tokens)
    reported_write = usage.write_tokens or 0
    # Some hosts count the same tokens as both read and written.
    written = min(reported_write, usage.input_tokens - read)
    written_long = min(usage.long_write_tokens, written)
    micro_usd = (
        (usage.input_tokens - read - written) * rates.input
        + read * rates.cache_read
        + (written - written_long) * rates.cache_write
        + written_long * rates.cache_write_long
        + reported_write * rates.write_rent_hours * (rates.storage_per_hour or 0)
        + (usage.output_tokens or 0) * rates.output
    )
    return (micro_usd + _audio_surcharge(usage, rates, usage.audio_read_tokens)) / 1e6


def no_cache_cost_usd(usage: Usage, rates: Rates) -> float | None:
    """What the same tokens would come to at a host with no cache."""
    if usage.input_tokens is None:
        return None
    micro_usd = usage.input_tokens * rates.input + (usage.output_tokens or 0) * rates.output
    return (micro_usd + _audio_surcharge(usage, rates, 0)) / 1e6


def _audio_surcharge(usage: Usage, rates: Rates, audio_read: int) -> float:
    extra = 0.0
    if rates.audio_input is not None:
        read_rate = rates.audio_input if rates.audio_cache_read is None else rates.audio_cache_read
        extra += (usage.audio_input_tokens - audio_read) * (rates.audio_input - rates.input)
        extra += audio_read * (read_rate - rates.cache_read)
    if rates.audio_output is not None:
        extra += usage.audio_output_tokens * (rates.audio_output - rates.output)
    return extra


def to_nano(usd: float | None) -> int | None:
    """Money is stored and summed as whole billionths of a dollar, so totals are exact."""
    return None if usd is None else round(usd * NANO_PER_USD)
