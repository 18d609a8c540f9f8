"""The rates of one upstream, fast enough to ask for on every request."""

from bisect import bisect_left
from datetime import UTC, datetime
from functools import lru_cache

from warmlane.catalog.listed import listed_prices
from warmlane.catalog.names import MAX_NAME, spellings
from warmlane.catalog.prices import PERIOD_S, Prices, Quote, quote_for
from warmlane.catalog.provider import Provider
from warmlane.core.contract import Contract, Format
from warmlane.core.money import Rates


class PriceList:
    def __init__(self, provider: Provider, override: Prices | None = None) -> None:
        self._provider = provider
        self._override = override or Prices()
        self._ladder = lru_cache(maxsize=1024)(self._build_ladder)

    def rates(
        self, model: str, format: Format, input_tokens: int, now: float, service_tier: str | None = None
    ) -> Rates | None:
        """None unless both the input and the output price are known."""
        limits, steps = self._ladder(
            model[:MAX_NAME], format, now // PERIOD_S, service_tier and service_tier[:MAX_NAME]
        )
        return steps[bisect_left(limits, input_tokens)]

    def _build_ladder(
        self, model: str, format: Format, period: float, service_tier: str | None
    ) -> tuple[list[int], list[Rates | None]]:
        """The prompt sizes above which prices change, and the rates below, between and above them."""
        provider = self._provider
        when = datetime.fromtimestamp(period * PERIOD_S, UTC)
        names = spellings(model)
        layers = [*(rule for rule in provider.prices if rule.applies(names, when.date())), self._override]
        if provider.price_source:
            layers.insert(0, listed_prices(provider.price_source, model, when, service_tier))
        contract = provider.contract(model, format)
        limits = sorted({tier.above for layer in layers for tier in layer.tiers})
        sizes = [0, *(limit + 1 for limit in limits)]
        return limits, [_complete(quote_for(layers, size, when), contract) for size in sizes]


def _complete(quote: Quote, contract: Contract) -> Rates | None:
    """Fill in missing cache prices from the contract's multiples of the input price."""
    if "input" not in quote or "output" not in quote:
        return None
    base = quote["input"]
    # Where there are markers, the writes that a host reports are the marked ones.
    factors = [life.write_factor for life in contract.markers.lifetimes] if contract.markers else []
    write = quote.get("cache_write", base * (factors[0] if factors else contract.write_factor))
    implied = {
        "cache_read": base * (1 if contract.read_factor is None else contract.read_factor),
        "cache_write": write,
        "cache_write_long": base * factors[-1] if len(factors) > 1 else write,
    }
    # Rounding keeps 3 * 0.1 from reaching the ledger as 0.30000000000000004.
    return _shared(Rates(**{name: float(f"{price:.14g}") for name, price in (implied | quote).items()}))


@lru_cache(maxsize=4096)
def _shared(rates: Rates) -> Rates:
    """One object for equal rates, so that they keep their identity from one period to the next."""
    return rates
