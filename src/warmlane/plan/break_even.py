"""From how many requests a cache pays, and which of several is cheapest."""

from bisect import bisect_left
from collections.abc import Callable
from itertools import pairwise
from math import isclose
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import asdict

from warmlane.core.usage import Usage
from warmlane.plan.caches import MILLION, NO_CACHE, Cache, rounded
from warmlane.plan.inputs import MOST

T = TypeVar("T")

DEFAULT_RENT_HOURS = 1
# Every small count, then steps of 2% up to the largest that a flag takes.
_COUNTS = sorted({min(int(1.02**step), MOST) for step in range(1050)})


class Prefill(Struct, frozen=True, kw_only=True):
    seconds: float  # for the whole prefix
    prefix_bytes: int | None


class Scenario(Struct, frozen=True, kw_only=True):
    """One prefix, sent again and again at a steady rate."""

    tokens: int
    requests: int
    hours: float | None  # None: the requests come close together
    input_price: float | None
    caches: list[Cache]
    baseline: Cache = NO_CACHE
    subject: str | None = None
    prefill: Prefill | None = None
    notes: list[str] = []

    def priced(self, cache: Cache) -> bool:
        """Without rent, the input price cancels out of every comparison."""
        return cache.storage_price == 0 or None not in (cache.storage_price, self.input_price)

    def reads(self, cache: Cache, requests: int) -> int:
        return requests - cache.writes(requests, self.hours or 0) if cache.held(self.tokens) else 0

    def rent(self, cache: Cache) -> float:
        hours = max(DEFAULT_RENT_HOURS if self.hours is None else self.hours, cache.min_rent_s / 3600)
        return cache.held(self.tokens) / MILLION * (cache.storage_price or 0) * hours

    def cost(self, cache: Cache, requests: int) -> float:
        held, reads = cache.held(self.tokens), self.reads(cache, requests)
        creation = held if cache.kind == "rented" else 0
        usage = Usage(
            input_tokens=requests * self.tokens + creation,
            read_tokens=reads * held,
            write_tokens=(requests - reads) * held + creation,
        )
        return cache.usd(usage, 1 if self.input_price is None else self.input_price) + self.rent(cache)


class Option(Cache, frozen=True, kw_only=True):
    break_even_requests: int | None = None
    pays_until_requests: int | None = None  # where the baseline takes over again
    wins_from_requests: int | None = None  # against all the others
    reads: int | None = None
    cost_usd: float | None = None
    rent_usd: float | None = None
    saving_usd: float | None = None
    saving_share: float | None = None


class Stretch(Struct, frozen=True):
    option: str
    from_requests: int
    to_requests: int | None


class BreakEven(Struct, frozen=True, kw_only=True):
    break_even_requests: int | None
    saving_usd: float | None
    saving_share: float | None
    option: str  # the one that the figures above are for
    baseline: str
    baseline_usd: float | None
    basis: str = "computed"
    subject: str | None
    tokens: int
    requests: int
    hours: float | None
    input_price: float | None
    options: list[Option]
    cheapest: list[Stretch]
    prefill: Prefill | None
    notes: list[str]


def break_even(scenario: Scenario) -> BreakEven:
    baseline = scenario.baseline
    rivals = [cache for cache in (baseline, *scenario.caches) if scenario.priced(cache)]
    cheapest = [Stretch(*each) for each in _stretches(lambda n: _cheapest(scenario, rivals, n).name)]
    options = {cache: _option(scenario, cache, cheapest) for cache in scenario.caches}
    paying = [cache for cache, option in options.items() if option.break_even_requests]
    best = options[_cheapest(scenario, paying, scenario.requests) if paying else scenario.caches[0]]
    return BreakEven(
        break_even_requests=best.break_even_requests,
        saving_usd=best.saving_usd if paying else None,
        saving_share=best.saving_share if paying else None,
        option=best.name,
        baseline=baseline.name,
        baseline_usd=_usd(scenario, scenario.cost(baseline, scenario.requests)),
        subject=scenario.subject,
        tokens=scenario.tokens,
        requests=scenario.requests,
        hours=scenario.hours,
        input_price=scenario.input_price,
        options=list(options.values()),
        cheapest=cheapest,
        prefill=scenario.prefill,
        notes=scenario.notes,
    )


def _option(scenario: Scenario, cache: Cache, cheapest: list[Stretch]) -> Option:
    if not scenario.priced(cache):
        return Option(**asdict(cache))
    paying = [(first, last) for pays, first, last in _stretches(lambda n: _pays(scenario, cache, n)) if pays]
    first, last = paying[-1] if paying else (None, None)
    cost, base = scenario.cost(cache, scenario.requests), scenario.cost(scenario.baseline, scenario.requests)
    return Option(
        **asdict(cache),
        break_even_requests=first,
        pays_until_requests=last,
        wins_from_requests=next((each.from_requests for each in cheapest if each.option == cache.name), None),
        reads=scenario.reads(cache, scenario.requests),
        cost_usd=_usd(scenario, cost),
        rent_usd=_usd(scenario, scenario.rent(cache)),
        saving_usd=_usd(scenario, base - cost),
        saving_share=rounded(1 - cost / base) if base else None,
    )


def _pays(scenario: Scenario, cache: Cache, requests: int) -> bool:
    cost, base = scenario.cost(cache, requests), scenario.cost(scenario.baseline, requests)
    if not _same(cost, base):
        return cost < base
    # A tie breaks even only if something was read, and one more request would save.
    more = scenario.cost(cache, requests + 1), scenario.cost(scenario.baseline, requests + 1)
    return scenario.reads(cache, requests) > 0 and not _same(*more) and more[0] < more[1]


def _cheapest(scenario: Scenario, caches: list[Cache], requests: int) -> Cache:
    costs = {cache: scenario.cost(cache, requests) for cache in caches}
    return next(cache for cache, cost in costs.items() if _same(cost, min(costs.values())))


def _same(one: float, other: float) -> bool:
    return isclose(one, other, rel_tol=1e-13)


def _stretches(answer: Callable[[int], T]) -> list[tuple[T, int, int | None]]:
    """Each run of request counts that share an answer, with its first count and its last.

    A search, since expiry makes the cost jump as the requests come closer together.
    """
    runs: list[tuple[T, int, int | None]] = []
    current, first = answer(1), 1

    def changed(requests: int) -> bool:
        return answer(requests) != current

    for low, high in pairwise(_COUNTS):
        while changed(high):
            low = bisect_left(range(high), True, lo=low, key=changed)
            runs.append((current, first, low - 1))
            current, first = answer(low), low
    return [*runs, (current, first, None)]


def _usd(scenario: Scenario, amount: float) -> float | None:
    return None if scenario.input_price is None else rounded(amount)
