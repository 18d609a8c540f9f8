"""What a host really takes off the price of a warm prefix, learnt from requests that should have hit."""

from math import log, sqrt
from typing import Literal

from msgspec import Struct

from warmlane.core.money import Rates
from warmlane.core.usage import Usage

Basis = Literal["charge", "count", "latency", "audit"]

HONOURED = 0.97  # of warm prefixes, by a host that does what it says
PRIOR_WEIGHT = 3  # in requests
MEMORY = 300  # requests
HALF_LIFE_S = 3 * 86_400
SURPRISE = log(100_000)  # a streak this unlikely means that the host has changed
MIN_WARM_TOKENS = 1024  # below this, rounding to blocks drowns the evidence


class Seed(Struct, kw_only=True):
    """An audit's finding, for routing to start from."""

    origin: str  # scheme, host and port
    model: str
    host: str | None  # the tag of a host behind a router
    discount: float | None  # share of the warm tokens' price that was saved, by the stated charges
    hit_share: float
    probes: int  # warm ones
    at: float


class Delivery(Struct, gc=False):
    """Discounts here are shares of what the warm tokens would have cost fresh."""

    level: float | None = None  # stated charges over list prices, on cold requests
    saved: float = 0
    weight: float = 0
    at: float = 0
    basis: Basis | None = None
    streak: int = 0  # hits in a row, or misses as a negative number
    streak_saved: float = 0
    streak_surprise: float = 0

    def measured(self) -> float | None:
        return self.saved / self.weight if self.weight else None

    def discount(self, advertised: float) -> float:
        """The advertised discount, unless the evidence clearly says otherwise. Luck must not move traffic."""
        promised, weight = HONOURED * advertised, self.weight + PRIOR_WEIGHT
        estimate = (self.saved + PRIOR_WEIGHT * promised) / weight
        doubt = 0.03 + 0.6 * max(advertised, 0.1) / sqrt(weight)
        return estimate if abs(estimate - promised) > doubt else promised

    def observe(self, discount: float, advertised: float, basis: Basis, now: float) -> None:
        expected = self.discount(advertised)
        full = max(advertised, expected, 0.2)
        hit = discount > full / 2
        hit_odds = min(0.95, max(0.01, expected / full))
        if hit != (self.streak > 0):
            self.streak, self.streak_saved, self.streak_surprise = 0, 0, 0
        self.streak += 1 if hit else -1
        self.streak_saved += discount
        if (odds := hit_odds if hit else 1 - hit_odds) < 0.5:
            self.streak_surprise -= log(odds)
        kept = (1 - 1 / MEMORY) * 0.5 ** (max(0, now - self.at) / HALF_LIFE_S)
        self.saved, self.weight = self.saved * kept + discount, self.weight * kept + 1
        self.at, self.basis = now, basis
        if self.streak_surprise > SURPRISE:
            self.saved, self.weight, self.streak_surprise = self.streak_saved, abs(self.streak), 0

    def observe_charge(self, ratio: float, *, cold: bool) -> None:
        """`ratio` is a stated charge over the list price of the same request, cold."""
        if cold:
            self.level = ratio if self.level is None else self.level + (ratio - self.level) / 3
        elif self.level is not None:
            self.level = max(self.level, ratio)


def learn(
    delivery: Delivery,
    usage: Usage,
    rates: Rates,
    *,
    fresh_rate: float,
    read_rate: float,
    warm_share: float,
    seen_share: float,
    by_latency: float | None,
    now: float,
) -> float | None:
    """Take in one reply, by the best evidence that it has. Returns the discount seen, if it shows one."""
    if not usage.input_tokens or not fresh_rate:
        return None
    warm = warm_share * usage.input_tokens
    advertised = 1 - read_rate / fresh_rate
    long_premium = usage.long_write_tokens * (rates.cache_write_long - rates.cache_write)
    cold_price = usage.input_tokens * fresh_rate + long_premium + (usage.output_tokens or 0) * rates.output
    if usage.stated_usd is not None:
        cold = seen_share < 0.1 and (usage.read_tokens or 0) < 0.1 * usage.input_tokens
        delivery.observe_charge(usage.stated_usd * 1e6 / cold_price, cold=cold)
    if warm < MIN_WARM_TOKENS or warm_share < 0.25:
        return None
    basis: Basis
    if usage.stated_usd is not None and delivery.level != 0:
        discount, basis = (
            (cold_price - usage.stated_usd * 1e6 / (delivery.level or 1)) / (warm * fresh_rate),
            "charge",
        )
    elif usage.read_tokens is not None:
        discount, basis = advertised * min(1, usage.read_tokens / warm), "count"
    elif by_latency is not None:
        discount, basis = advertised * by_latency, "latency"
    else:
        return None
    discount = max(-1, min(1, discount))
    delivery.observe(discount, advertised, basis, now)
    return discount
