"""Requests that share a large cold prefix wait for the first to put it in the cache."""

import asyncio
from bisect import bisect_left

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from warmlane.core import entries
from warmlane.core.marking import read_factor_of
from warmlane.core.placement import prefill_work
from warmlane.core.prompt import DIGEST_BYTES, shared_depth
from warmlane.state.dispatcher import Dispatcher
from warmlane.state.flight import Flight

MAX_HOLD_S = 5
MIN_COLD_TOKENS = 1024

Key = tuple[str, int]


class Leader(Struct):
    flight: Flight
    ready_at: float
    done: asyncio.Event


class Holds:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._leaders: dict[Key, Leader] = {}

    def key_of(self, flight: Flight) -> Key | None:
        """Names the start of the request's cold part, if that is large and a hit on it would pay."""
        prompt, candidate = flight.prompt, flight.candidate
        target, contract = candidate.target, candidate.target.contract
        cold = max(MIN_COLD_TOKENS, contract.min_tokens) / prompt.scale
        depth = bisect_left(prompt.ends, candidate.warm_tokens + cold) + 1
        if depth > prompt.depth or not flight.plan.allowance or contract.readable == "later":
            return None
        if candidate.delivery.discount(1 - read_factor_of(candidate, marked=False)) < 0.1:
            return None
        return target.name, xxh3_64_intdigest(prompt.digests[: depth * DIGEST_BYTES], flight.plan.scope)

    async def follow(self, key: Key, flight: Flight, clock_now: float) -> bool:
        """Wait for a request that is writing this prefix. False if none is, so that this one leads."""
        if (leader := self._leaders.get(key)) is None:
            return False
        first = leader.flight
        shared = shared_depth(first.prompt.digests, flight.prompt.digests)
        written = entries.left_by(first.prompt, first.candidate.target.contract, None, clock_now)
        usable = max((min(e.depth, shared) for e in written if e.depth <= shared or not e.exact), default=0)
        if flight.prompt.tokens_at(usable) - flight.candidate.warm_tokens < MIN_COLD_TOKENS / 2:
            self._dispatcher.look_again(flight, shared, clock_now)  # now we know that the prefix is shared
            return False
        if abs(leader.ready_at - clock_now) <= MAX_HOLD_S:
            try:
                await asyncio.wait_for(leader.done.wait(), MAX_HOLD_S)
            except TimeoutError:
                return True
            self._dispatcher.look_again(flight, shared, clock_now)
        return True

    def lead(self, key: Key, flight: Flight, output_tokens: float, *, streamed: bool) -> Leader:
        candidate, speed = flight.candidate, flight.candidate.speed
        # We see an entry become readable only in a stream. Otherwise it takes the whole reply.
        early = streamed and candidate.target.contract.readable == "first_byte"
        fresh = prefill_work(candidate.warm_tokens, flight.prompt.tokens)
        if streamed and speed.count:
            wait_s = speed.first_token_s(fresh, 0, 0) + (0 if early else speed.rest_s)
        else:
            wait_s = speed.first_token_s(fresh, 0, 0 if early else output_tokens)
        leader = self._leaders[key] = Leader(flight, flight.outcome.started_at + wait_s, asyncio.Event())
        return leader

    def release(self, key: Key, leader: Leader) -> None:
        if self._leaders.get(key) is leader:
            del self._leaders[key]
        leader.done.set()
