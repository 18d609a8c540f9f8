"""Choosing among unequal targets: by what the whole conversation will cost, in dollars or in seconds.

Pricing only the present request would stay for ever at a cheap host whose cache never hits.
"""

from msgspec import Struct

from warmlane.core.contract import Contract
from warmlane.core.delivery import HONOURED
from warmlane.core.money import Rates
from warmlane.core.plan import Candidate, Match, Preference
from warmlane.core.prompt import Prompt
from warmlane.core.traffic import Traffic

ALIKE = 1.02  # targets whose bills are this close share the load
TRIAL_BUDGET = 0.015  # of all spending
TRIAL_REQUESTS = 3  # a write and two reads
NOMINAL = Rates(input=1, output=4, cache_read=1, cache_write=1, cache_write_long=1)


class Tariff(Struct, frozen=True, gc=False):
    """The price of a request, and of each fresh, warm and output token."""

    fixed: float
    fresh: float
    warm: float
    output: float

    def of(self, tokens: float, warm_tokens: float, output_tokens: float) -> float:
        return (
            self.fixed
            + (tokens - warm_tokens) * self.fresh
            + warm_tokens * self.warm
            + output_tokens * self.output
        )


FREE = Tariff(0, 0, 0, 0)
SWIFT = Tariff(0.001, 1e-7, 1e-8, 0)  # what we hope of a host whose speed we do not know


class Estimate(Struct, gc=False):
    candidate: Candidate
    present: float  # this request alone
    cold: float  # the conversation, were it warm nowhere
    hoped: float  # the conversation, if the host did what it advertises


def token_rates(rates: Rates, contract: Contract, *, marked: bool) -> tuple[float, float]:
    """What a fresh token and a warm one are listed at."""
    markers = contract.markers
    if markers and (marked or not contract.automatic):
        read = rates.cache_read if markers.read_factor is None else rates.input * markers.read_factor
        return rates.cache_write, read
    if not contract.automatic:
        return rates.input, rates.input
    return rates.cache_write if contract.write_factor != 1 else rates.input, rates.cache_read


def estimate(
    prompt: Prompt, candidates: list[Candidate], traffic: Traffic, prefer: Preference
) -> list[Estimate]:
    """Sets each candidate's `bill`. Cheapest first."""
    scale = prompt.scale
    tokens, output = prompt.tokens * scale, traffic.output_tokens(prompt)
    later, later_warm = traffic.look_ahead(), tokens * traffic.warm_share()
    dearest = max((c.rates for c in candidates if c.rates), key=lambda rates: rates.input, default=NOMINAL)
    # Hosts with no price list are taken to discount like the best of them, until they show otherwise.
    usual = max([c.delivery.measured() or 0 for c in candidates if not c.rates], default=0)
    estimates = []
    for candidate in candidates:
        learnt, hoped = (
            _in_seconds(candidate) if prefer == "latency" else _in_dollars(prompt, candidate, dearest, usual)
        )
        warm = candidate.warm_tokens * scale
        wait = candidate.wait_s if prefer == "latency" else 0
        present, rest = wait + learnt.of(tokens, warm, output), later * learnt.of(tokens, later_warm, output)
        candidate.bill = best_case = present + rest
        if hoped is not learnt:
            best_case = hoped.of(tokens, warm, output) + later * hoped.of(tokens, later_warm, output)
        estimates.append(Estimate(candidate, present, learnt.of(tokens, 0, output) + rest, best_case))
    return sorted(estimates, key=lambda each: each.candidate.bill)


def alike(estimates: list[Estimate]) -> list[Candidate]:
    """The cheapest candidate, and those that differ from it only in what they hold."""
    cold = estimates[0].cold
    return [each.candidate for each in estimates if cold / ALIKE <= each.cold <= cold * ALIKE]


def trial(
    prompt: Prompt, match: Match, estimates: list[Estimate], traffic: Traffic
) -> tuple[Candidate, float] | None:
    """A doubted host that gets another try, and what that is expected to cost."""
    best, peers = estimates[0], alike(estimates)
    doubted = [
        each
        for each in estimates
        if each.hoped * ALIKE < best.candidate.bill and not any(each.candidate is peer for peer in peers)
    ]
    for each in doubted:
        if match.continues and each.candidate.target.name == match.home and each.candidate.warm_tokens:
            return (each.candidate, each.present) if traffic.credit > 0 else None
    # Only a request with no cache to lose starts a trial.
    if doubted and 2 * max(each.candidate.warm_tokens for each in estimates) < prompt.tokens:
        each = min(doubted, key=lambda each: max(each.candidate.delivery.at, each.candidate.speed.at))
        if traffic.credit >= TRIAL_REQUESTS * each.present:
            return each.candidate, max(each.present * traffic.continuing_share(), each.present - best.present)
    return None


def _in_dollars(prompt: Prompt, candidate: Candidate, dearest: Rates, usual: float) -> tuple[Tariff, Tariff]:
    rates, level, markup = candidate.rates, candidate.delivery.level, 1.0
    if rates is None:
        if candidate.target.self_hosted:
            return FREE, FREE  # the machines are paid for either way
        # An unknown price is above every known one, until the host states a charge.
        rates, markup = (dearest, 1.1) if level is None and dearest is not NOMINAL else (NOMINAL, 1)
    fresh, read = token_rates(rates, candidate.target.contract, marked=bool(prompt.marks))
    advertised = usual if rates is NOMINAL else 1 - read / fresh if fresh else 0

    def tariff(level: float, discount: float) -> Tariff:
        unit = level * markup / 1e6
        return Tariff(0, fresh * unit, fresh * (1 - discount) * unit, rates.output * unit)

    level = 1 if level is None else level
    discount = candidate.delivery.discount(advertised)
    learnt = tariff(level, discount)
    if candidate.rates is None or (level <= ALIKE and discount >= HONOURED * advertised):
        return learnt, learnt
    return learnt, tariff(min(1, level), max(discount, HONOURED * advertised))


def _in_seconds(candidate: Candidate) -> tuple[Tariff, Tariff]:
    speed = candidate.speed
    if speed.count < TRIAL_REQUESTS:
        return SWIFT, SWIFT
    return Tariff(speed.base_s, speed.fresh_s, speed.warm_s, 0), SWIFT
