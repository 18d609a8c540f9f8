"""List prices from genai-prices, which is slow to import and so is loaded late."""

from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from warmlane.catalog.prices import Prices

if TYPE_CHECKING:
    from genai_prices.types import Provider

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


@cache
def price_sources() -> "dict[str, Provider]":
    from genai_prices.data import providers

    return {provider.id: provider for provider in providers}


def preload_prices() -> None:
    """Pay for the import now, so that no request has to."""
    price_sources()


def listed_prices(source: str, model: str, when: datetime, service_tier: str | None) -> Prices:
    provider = price_sources()[source]
    # Without `all_providers`, the library does not fall back on another seller's prices.
    found = provider.find_model(model.removeprefix("models/")) or provider.find_model(
        model.rpartition("/models/")[2]
    )
    if found is None:
        return Prices()
    listed = found.get_prices(when, {"service_tier": service_tier.lower()} if service_tier else None)
    prices: dict[str, Any] = {
        name: price for name, key in _KEYS.items() if (price := getattr(listed, key)) is not None
    }
    # The library has tiers for each price, where we have prices for each tier.
    starts = {tier.start for price in prices.values() for tier in getattr(price, "tiers", ())}
    tiers = [{"above": start, **_at(prices, start + 1)} for start in starts]
    return msgspec.convert({"tiers": tiers, **_at(prices, 0)}, Prices)


def _at(prices: dict[str, Any], input_tokens: int) -> dict[str, float]:
    figures = {}
    for name, price in prices.items():
        passed = [tier.price for tier in getattr(price, "tiers", ()) if input_tokens > tier.start]
        figures[name] = float(passed[-1] if passed else getattr(price, "base", price))
    return figures
