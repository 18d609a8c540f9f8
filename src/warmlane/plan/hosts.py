"""One workload, priced at every seller."""

from collections.abc import Sequence
from datetime import datetime
from math import inf
from statistics import fmean
from typing import Annotated

from msgspec import Meta, Struct

from warmlane.core.errors import InputError
from warmlane.core.money import Rates
from warmlane.core.usage import Usage
from warmlane.plan.caches import NO_CACHE, Cache, caches_of, richest_format, rounded
from warmlane.plan.inputs import MOST, Whole
from warmlane.plan.sellers import Seller, Source

DEFAULT_CACHED_SHARE = 0.9


class Workload(Struct, kw_only=True):
    requests: Whole
    input_tokens: Whole  # of the mean request, cached ones included
    output_tokens: Annotated[int, Meta(ge=0, le=MOST)]
    cached_share: Annotated[float, Meta(ge=0, le=1)] | None = None
    turns: Annotated[int, Meta(ge=1, le=1000)] | None = None

    def __post_init__(self) -> None:
        if self.turns and self.cached_share is not None:
            raise InputError("give --cached-share or --turns, not both: the turns fix the share")
        if self.turns:
            self.cached_share = (self.turns - 1) / (self.turns + 1)
        elif self.cached_share is None:
            self.cached_share = DEFAULT_CACHED_SHARE

    def prompts(self) -> list[tuple[int, int]]:
        """Equally common requests: each one's size, and how much of it was sent before."""
        if not self.turns:
            return [(self.input_tokens, round(self.input_tokens * (self.cached_share or 0)))]
        step = 2 * self.input_tokens / (self.turns + 1)
        return [(round(step * (turn + 1)), round(step * turn)) for turn in range(self.turns)]


class HostBill(Struct, kw_only=True):
    host: str
    model: str
    source: Source
    quantization: str | None
    cost_usd: float | None = None
    no_cache_cost_usd: float | None = None
    saving_share: float | None = None
    cache: str | None = None
    # USD per million tokens, for a request of the mean size.
    input_price: float | None = None
    read_price: float | None = None
    write_price: float | None = None
    output_price: float | None = None


class Comparison(Struct, kw_only=True):
    model: str
    basis: str = "computed"
    baseline: str = "the same host with no cache"
    priced_at: datetime
    workload: Workload
    hosts: list[HostBill]
    left_out: list[str]  # near names, taken to be other models


def compare(
    model: str, sellers: Sequence[Seller], near: list[str], work: Workload, when: datetime
) -> Comparison:
    bills = [_bill(seller, work, when.timestamp()) for seller in sellers]
    bills.sort(key=lambda bill: inf if bill.cost_usd is None else bill.cost_usd)
    return Comparison(model=model, priced_at=when, workload=work, hosts=bills, left_out=near)


def _bill(seller: Seller, work: Workload, now: float) -> HostBill:
    provider, model = seller.offer.provider, seller.offer.priced_as
    bill = HostBill(
        host=seller.host, model=seller.offer.model, source=seller.source, quantization=seller.quantization
    )
    format = richest_format(provider, model)
    contract = provider.contract(model, format)

    def choices(rates: Rates) -> list[Cache]:
        """Rented objects do not follow a growing prompt, and an automatic cache is not optional."""
        caches = [cache for cache in caches_of(contract, rates) if cache.kind != "rented"]
        return caches if contract.automatic else [NO_CACHE, *caches]

    usual = seller.prices.rates(model, format, work.input_tokens, now)
    if usual is None:
        return bill
    costs, plain = [], []
    for size, seen in work.prompts():
        rates = seller.prices.rates(model, format, size, now)
        if rates is None:
            return bill
        costs.append([_request_usd(cache, rates, size, seen, work) for cache in choices(rates)])
        plain.append(_request_usd(NO_CACHE, rates, size, seen, work))
    means = [fmean(column) for column in zip(*costs, strict=True)]
    cost, base = min(means), fmean(plain)
    cache = choices(usual)[means.index(cost)]
    bill.cost_usd, bill.no_cache_cost_usd = rounded(cost * work.requests), rounded(base * work.requests)
    bill.saving_share = rounded(1 - cost / base) if base else None
    bill.input_price, bill.output_price = usual.input, usual.output
    if (cache.read_factor, cache.write_factor) != (1, 1):
        bill.cache = cache.name
        bill.read_price = rounded(usual.input * cache.read_factor)
        bill.write_price = rounded(usual.input * cache.write_factor)
    return bill


def _request_usd(cache: Cache, rates: Rates, size: int, seen: int, work: Workload) -> float:
    read = cache.held(seen)
    usage = Usage(
        size, read_tokens=read, write_tokens=cache.held(size) - read, output_tokens=work.output_tokens
    )
    return cache.usd(usage, rates.input, rates.output)
