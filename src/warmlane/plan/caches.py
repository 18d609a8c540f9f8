"""The ways to cache at one host, and what each bills."""

from math import ceil
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from warmlane.catalog import Provider
from warmlane.core.bill import token_rates
from warmlane.core.contract import Contract, Format
from warmlane.core.money import Rates, cost_usd
from warmlane.core.usage import Usage

Kind = Literal["automatic", "marked", "rented", "self-hosted"]
MILLION = 1_000_000


class Cache(Struct, frozen=True, kw_only=True):
    name: str
    kind: Kind | None
    read_factor: float = 1
    write_factor: float = 1
    storage_price: float | None = 0  # USD per million tokens an hour
    lifetime_s: float | None = None  # None: it outlasts the requests
    read_renews: bool = True
    min_tokens: int = 0
    block_tokens: int = 1
    min_rent_s: float = 0

    def held(self, tokens: int) -> int:
        """How much of a prefix it keeps."""
        return 0 if self.kind is None or tokens < self.min_tokens else tokens - tokens % self.block_tokens

    def writes(self, requests: int, hours: float) -> int:
        """How many of the requests, at a steady rate, find it cold."""
        if self.kind == "rented":
            return 0
        if self.lifetime_s is None or not hours:
            return 1
        served = ceil(round(min(self.lifetime_s / (hours * 3600), 1) * requests, 6))  # in one lifetime
        if served <= 1:
            return requests
        return 1 if self.read_renews else ceil(requests / served)

    def usd(self, usage: Usage, input_price: float, output_price: float = 0) -> float:
        read, write = input_price * self.read_factor, input_price * self.write_factor
        rates = Rates(
            input=input_price, output=output_price, cache_read=read, cache_write=write, cache_write_long=write
        )
        return cost_usd(usage, rates) or 0.0


NO_CACHE = Cache(name="no cache", kind=None)


def rounded(figure: float) -> float:
    """To the ledger's nine places, and never -0.0."""
    return round(figure, 9) + 0.0


def richest_format(provider: Provider, model: str) -> Format:
    """The API in which the host offers the most ways to cache."""

    def ways(format: Format) -> int:
        contract = provider.contract(model, format)
        return (
            contract.automatic
            + bool(contract.rental)
            + len(contract.markers.lifetimes if contract.markers else ())
        )

    return max(provider.formats, key=ways)


def caches_of(contract: Contract, rates: Rates | None) -> list[Cache]:
    """Where two cost the same, the earlier is the better choice."""
    if rates is None or not rates.input:
        rates = _multiples(contract)
    automatic = [_automatic(contract, rates)] if contract.automatic else []
    marked = _marked(contract, rates)
    # A cache that is read only where a prompt ended misses a shared prefix that a marker would catch.
    caches = marked + automatic if contract.reads_at == "prompt_end" else automatic + marked
    if rental := contract.rental:
        read = _factor(rates.cache_read, rates) if rental.read_factor is None else rental.read_factor
        rented = Cache(
            name="rented",
            kind="rented",
            read_factor=read,
            write_factor=rental.write_factor,
            storage_price=rates.storage_per_hour,
            min_tokens=rental.min_tokens,
            min_rent_s=rental.min_ttl_s,
        )
        caches.append(rented)
    return caches


def _automatic(contract: Contract, rates: Rates) -> Cache:
    write, read = token_rates(rates, contract, marked=False)
    if not contract.markers:  # a listed premium has no other cache to belong to
        write = max(write, rates.cache_write)
    return Cache(
        name="automatic",
        kind="automatic",
        read_factor=_factor(read, rates),
        write_factor=_factor(write, rates),
        lifetime_s=contract.lifetime_s,
        read_renews=contract.read_renews,
        min_tokens=contract.min_tokens,
        block_tokens=contract.block_tokens,
    )


def _marked(contract: Contract, rates: Rates) -> list[Cache]:
    if not contract.markers:
        return []
    write, read = token_rates(rates, contract, marked=True)
    if rates.write_rent_hours:  # such a host bills a write as a read plus rent
        write = cost_usd(Usage(MILLION, read_tokens=MILLION, write_tokens=MILLION), rates) or 0
    lifetimes = contract.markers.lifetimes
    prices = [rates.input * life.write_factor for life in lifetimes]
    prices[-1] = rates.cache_write_long
    prices[0] = write
    return [
        Cache(
            name=f"marked {life.ttl}",
            kind="marked",
            read_factor=_factor(read, rates),
            write_factor=_factor(price, rates),
            lifetime_s=life.seconds,
            read_renews=contract.read_renews,
            min_tokens=contract.min_tokens,
        )
        for life, price in zip(lifetimes, prices, strict=True)
    ]


def _multiples(contract: Contract) -> Rates:
    """The contract's own multiples, for a model with no input price to divide by."""
    rates = Rates(
        input=1,
        output=0,
        cache_read=1 if contract.read_factor is None else contract.read_factor,
        cache_write=contract.write_factor,
        cache_write_long=contract.write_factor,
    )
    if markers := contract.markers:
        first, last = markers.lifetimes[0], markers.lifetimes[-1]
        return replace(rates, cache_write=first.write_factor, cache_write_long=last.write_factor)
    return rates


def _factor(price: float, rates: Rates) -> float:
    return float(f"{price / rates.input:.14g}")
