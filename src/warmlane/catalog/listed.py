"""List prices from genai-prices, which is slow to import and so is loaded late."""

from datetime import datetime
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import msgspec

from warmlane.catalog.prices import Prices

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_long": "cache_write_1h_mtok",
    "audio_input": "input_audio_mtok",
    "audio_cache_read": "cache_audio_read_mtok",
    "audio_output": "output_audio_mtok",
}
_TIER_KEYS = ("service_tier", "speed", "processing")  # the library files "fast" and "batch" apart


@cache
def price_sources() -> "dict[str, Provider]":
    from genai_prices.data import providers

    return {provider.id: provider for provider in providers}


def preload_prices() -> None:
    """Pay for the import now, so that no request has to."""
    price_sources()


def listed_prices(source: str, model: str, when: datetime, service_tier: str | None) -> Prices:
    if (found := _entry(source, model)) is None:
        return Prices()
    listed = found.get_prices(when, dict.fromkeys(_TIER_KEYS, service_tier.lower()) if service_tier else None)
    prices: dict[str, Any] = {
        name: price for name, key in _KEYS.items() if (price := getattr(listed, key)) is not None
    }
    # The library has tiers for each price, where we have prices for each tier.
    starts = {tier.start for price in prices.values() for tier in getattr(price, "tiers", ())}
    tiers = [{"above": start, **_at(prices, start + 1)} for start in starts]
    return msgspec.convert({"tiers": tiers, **_at(prices, 0)}, Prices)


@lru_cache(maxsize=1024)
def _entry(source: str, model: str) -> "ModelInfo | None":
    # Without `all_providers`, the library does not fall back on another seller's prices.
    find = price_sources()[source].find_model
    return find(model.removeprefix("models/")) or find(model.rpartition("/models/")[2])


def _at(prices: dict[str, Any], input_tokens: int) -> dict[str, float]:
    figures = {}
    for name, price in prices.items():
        passed = [tier.price for tier in getattr(price, "tiers", ()) if input_tokens > tier.start]
        figures[name] = float(passed[-1] if passed else getattr(price, "base", price))
    return figures
