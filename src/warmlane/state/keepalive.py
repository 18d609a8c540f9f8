"""Which cache entries to ping, and when. The caller sends the pings."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from itertools import count
from typing import Generic, TypeVar

from msgspec import Struct

from warmlane.core.entries import Entry
from warmlane.core.marking import read_factor_of
from warmlane.core.money import cost_usd
from warmlane.core.outcome import Outcome
from warmlane.core.returns import Bet
from warmlane.core.spending import PING_MARGIN_S, PING_OVERHEAD_TOKENS, ping_plan
from warmlane.state.dispatcher import Dispatcher
from warmlane.state.flight import Flight

T = TypeVar("T")

MAX_BYTES = 128 * 2**20
MIN_TOKENS = 2048
WRITE_NOISE = 0.05  # of the prompt: hosts that cache in blocks store the last, partial one again


class Job(Struct, Generic[T], eq=False):
    flight: Flight
    entry: Entry
    bet: Bet  # once it is won, the prompt has come back
    pings_left: int
    ping_usd: float
    worst_usd: float  # if the entry is gone, and the ping writes it again
    size: int
    payload: T

    def spent_usd(self, outcome: Outcome) -> float:
        usage, rates = outcome.usage, self.flight.candidate.rates
        spent = (
            usage.stated_usd if usage.stated_usd is not None else cost_usd(usage, rates) if rates else None
        )
        if spent is None:  # a ping that got no answer may still have been billed
            return 0 if outcome.result == "error" else self.ping_usd
        return spent


class KeepAlive(Generic[T]):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._queue: list[tuple[float, int, Job[T]]] = []
        self._order = count()
        self.size_bytes = 0

    def next_at(self) -> float | None:
        return self._queue[0][0] if self._queue else None

    def offer(self, flight: Flight, payload: T, size: int) -> None:
        """Take a finished request, if pinging its entry is likely to pay."""
        prompt, candidate, usage = flight.prompt, flight.candidate, flight.outcome.usage
        entry = max(flight.left, key=lambda each: each.depth, default=None)
        rates, contract = candidate.rates, candidate.target.contract
        if not (
            entry and rates and rates.input and contract.ping and contract.read_renews and prompt.pingable
        ):
            return
        scale = (usage.input_tokens or prompt.tokens) / prompt.tokens
        kept, tokens = prompt.tokens_at(entry.depth) * scale, prompt.tokens * scale
        if kept < MIN_TOKENS or entry.lifetime_s <= 2 * PING_MARGIN_S:
            return
        read = read_factor_of(candidate, marked=entry.exact)
        write = (
            rates.cache_write_long if entry.lifetime_s > contract.lifetime_s else rates.cache_write
        ) / rates.input
        cost = kept * read + tokens - kept + PING_OVERHEAD_TOKENS
        # Only what the host really takes off is worth keeping.
        gain = (rewrite := rates.cache_write / rates.input) * candidate.delivery.discount(1 - read / rewrite)
        best: tuple[float, int, Bet] | None = None
        shared = 0.0  # a prefix that other conversations keep warm anyway
        for part, bet in zip(flight.plan.parts, flight.bets, strict=False):
            if part.depth <= entry.depth:
                stake = prompt.tokens_at(part.depth) * scale - shared
                pings, hits, spent = ping_plan(part.odds, entry.lifetime_s, gain * stake, cost)
                value = gain * stake * (hits - ping_plan(part.odds, entry.lifetime_s, 0, 1)[1]) - spent
                if pings and (best is None or value > best[0]):
                    best = value, pings, bet
                shared = stake if part.seen and not flight.plan.match.continues else shared
        if best:
            usd = rates.input / 1e6
            self._add(
                Job(flight, entry, best[2], best[1], cost * usd, (cost + tokens * write) * usd, size, payload)
            )

    def due(self, now: float) -> Iterator[Job[T]]:
        """The pings to send now."""
        while self._queue and self._queue[0][0] <= now:
            job = heappop(self._queue)[2]
            self.size_bytes -= job.size
            if not job.bet.won and now < job.entry.until - 1:
                yield job

    def done(self, job: Job[T], outcome: Outcome) -> None:
        flight, usage, now = job.flight, outcome.usage, outcome.started_at
        tokens = usage.input_tokens or 0
        wrote = (usage.write_tokens or 0) > WRITE_NOISE * tokens
        missed = (
            usage.read_tokens is not None and usage.read_tokens < flight.prompt.tokens_at(job.entry.depth) / 4
        )
        if outcome.result != "ok" or wrote or missed:
            return
        renewed = [
            Entry(each.depth, now + each.lifetime_s, each.lifetime_s, each.exact) for each in flight.left
        ]
        self._dispatcher.renew(flight, renewed, now)
        job.entry, job.pings_left = max(renewed, key=lambda each: each.depth), job.pings_left - 1
        if job.pings_left:
            self._add(job)

    def _add(self, job: Job[T]) -> None:
        if self.size_bytes + job.size > MAX_BYTES:
            self._queue = [each for each in self._queue if not each[2].bet.won]
            heapify(self._queue)
            self.size_bytes = sum(each[2].size for each in self._queue)
        if self.size_bytes + job.size <= MAX_BYTES:
            heappush(self._queue, (job.entry.until - PING_MARGIN_S, next(self._order), job))
            self.size_bytes += job.size
