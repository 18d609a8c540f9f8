"""The hosts behind a router, from its list of endpoints for one model (OpenRouter's schema)."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct

from warmlane.catalog.price_list import PriceList
from warmlane.catalog.prices import PERIOD_S, Prices
from warmlane.catalog.provider import Provider
from warmlane.core.contract import Amount, Format
from warmlane.core.money import Rates

_PRICE_NAMES = {
    "prompt": "input",
    "completion": "output",
    "input_cache_read": "cache_read",
    "input_cache_write": "cache_write",
    "input_cache_write_1h": "cache_write_long",
}


class PerToken(Struct, frozen=True, kw_only=True):
    prompt: Amount | None = None
    completion: Amount | None = None
    input_cache_read: Amount | None = None
    input_cache_write: Amount | None = None
    input_cache_write_1h: Amount | None = None


class Override(PerToken, frozen=True, kw_only=True):
    min_prompt_tokens: float = -1
    utc_days: tuple[str, ...] = ()
    utc_start: float = 0  # HHMM
    utc_end: float = 2400

    def applies(self, input_tokens: int, when: datetime) -> bool:
        time, start, end = when.hour * 100 + when.minute, self.utc_start, self.utc_end
        today = not self.utc_days or when.strftime("%a").lower() in [day[:3].lower() for day in self.utc_days]
        in_hours = start <= time < end if start < end else not end <= time < start
        return input_tokens > self.min_prompt_tokens and today and in_hours


class Pricing(PerToken, frozen=True, kw_only=True):
    overrides: tuple[Override, ...] | None = None


class RouterHost(Struct, frozen=True, kw_only=True, cache_hash=True):
    tag: str  # what `provider.order` takes
    provider_name: str  # what replies say
    pricing: Pricing
    quantization: str | None = None
    context_length: int | None = None
    max_prompt_tokens: int | None = None
    max_completion_tokens: int | None = None
    supported_parameters: tuple[str, ...] | None = None
    service_tier: str | None = None  # None for the standard one


class RouterPrices:
    """One host's rates, with the interface of a PriceList."""

    def __init__(self, router: Provider, host: RouterHost) -> None:
        self._router, self._pricing = router, host.pricing
        self._limits = [override.min_prompt_tokens for override in host.pricing.overrides or ()]
        self._lists = lru_cache(maxsize=16)(self._price_list)

    def rates(
        self, model: str, format: Format, input_tokens: int, now: float, service_tier: str | None = None
    ) -> Rates | None:
        size = max([int(limit) + 1 for limit in self._limits if input_tokens > limit], default=0)
        prices = self._lists(size, now // PERIOD_S if self._limits else 0)
        return prices.rates(model, format, input_tokens, now) if prices else None

    def _price_list(self, input_tokens: int, period: float) -> PriceList | None:
        when = datetime.fromtimestamp(period * PERIOD_S, UTC)
        overrides = [each for each in self._pricing.overrides or () if each.applies(input_tokens, when)]
        figures = {
            ours: price * 1e6
            for layer in (self._pricing, *overrides)
            for theirs, ours in _PRICE_NAMES.items()
            if (price := getattr(layer, theirs)) is not None
        }
        if "input" not in figures or "output" not in figures:
            return None
        # A cache price that is absent, or 0, means that the host has none.
        listed = {name: price for name, price in figures.items() if price or not name.startswith("cache")}
        return PriceList(self._router, msgspec.convert({"cache_read": figures["input"]} | listed, Prices))


class _Model(Struct):
    endpoints: list[Raw]


class _Listing(Struct):
    data: _Model


def hosts_path(model: str) -> str:
    """Where a router lists a model's hosts, under its API's root."""
    return f"/models/{quote(model, safe='/:')}/endpoints"


def read_hosts(listing: bytes) -> list[RouterHost]:
    """The standard-tier hosts that the list describes well enough to use."""
    hosts: dict[str, RouterHost] = {}
    with suppress(ValueError):
        for entry in msgspec.json.decode(listing, type=_Listing).data.endpoints:
            with suppress(ValueError):
                host = msgspec.json.decode(entry, type=RouterHost, strict=False)
                if host.service_tier is None and host.tag.isascii() and host.tag.isprintable():
                    hosts.setdefault(host.tag, host)
    return list(hosts.values())
