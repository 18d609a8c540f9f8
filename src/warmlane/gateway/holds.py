"""Requests that share a large cold prefix wait for the first to put it in the cache, at any gateway."""

import asyncio
from bisect import bisect_left

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from warmlane.cluster.link import CATCH_UP_S, Link
from warmlane.cluster.mirror import MAX_SEGMENTS
from warmlane.core import entries
from warmlane.core.entries import Entry
from warmlane.core.marking import read_factor_of
from warmlane.core.placement import prefill_work
from warmlane.core.prompt import DIGEST_BYTES, shared_depth
from warmlane.state.dispatcher import Dispatcher
from warmlane.state.flight import Flight

MAX_HOLD_S = 5
MIN_COLD_TOKENS = 1024

Key = tuple[str, int]


class Leading(Struct):
    key: Key
    digests: bytes
    written: list[Entry]
    ready_at: float


class Written(Struct):
    key: Key


class Leader(Struct):
    notice: Leading
    done: asyncio.Event
    gateway: str | None = None  # if it is another's


class Holds:
    def __init__(self, dispatcher: Dispatcher, link: Link) -> None:
        self._dispatcher, self._link = dispatcher, link
        self._leaders: dict[Key, Leader] = {}
        self._foreign: dict[Key, Leader] = {}
        link.on(Leading, self._heard_leading)
        link.on(Written, self._heard_written)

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
        if (leader := self._leaders.get(key) or self._foreign.get(key)) is None:
            return False
        return await self._wait_for(leader, flight, clock_now)

    async def gave_way(self, leader: Leader, flight: Flight, clock_now: float) -> bool:
        """Whether another gateway turned out to lead, so that this request has waited for that one."""
        link, prompt, key = self._link, flight.prompt, leader.notice.key
        if not link.members.peers or prompt.depth > MAX_SEGMENTS:
            return False
        if prompt.is_later_turn or prompt.refs:  # it may have had its one round trip
            link.tell(leader.notice, urgent=True)
        elif await link.agree(leader.notice, lambda: key in self._foreign, CATCH_UP_S):
            link.tell(Written(key))
            return (rival := self._foreign.get(key)) is not None and await self._wait_for(
                rival, flight, clock_now
            )
        return False

    async def _wait_for(self, leader: Leader, flight: Flight, clock_now: float) -> bool:
        shared, written = shared_depth(leader.notice.digests, flight.prompt.digests), leader.notice.written
        usable = max((min(e.depth, shared) for e in written if e.depth <= shared or not e.exact), default=0)
        if flight.prompt.tokens_at(usable) - flight.candidate.warm_tokens < MIN_COLD_TOKENS / 2:
            self._dispatcher.look_again(flight, shared, clock_now)  # now we know that the prefix is shared
            return False
        if abs(leader.notice.ready_at - clock_now) <= MAX_HOLD_S:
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
        now = flight.outcome.started_at
        written = entries.left_by(flight.prompt, candidate.target.contract, None, now)
        leader = self._leaders[key] = Leader(
            Leading(key, flight.prompt.digests, written, now + wait_s), asyncio.Event()
        )
        return leader

    def release(self, leader: Leader) -> None:
        key, leaders = leader.notice.key, self._foreign if leader.gateway else self._leaders
        if leaders.get(key) is leader:
            del leaders[key]
        if not leader.gateway:
            self._link.tell(Written(key))
        leader.done.set()

    def _heard_leading(self, notice: Leading, sender: str) -> None:
        if notice.key not in self._foreign:
            leader = self._foreign[notice.key] = Leader(notice, asyncio.Event(), sender)
            asyncio.get_running_loop().call_later(MAX_HOLD_S, self.release, leader)  # in case we hear no more

    def _heard_written(self, news: Written, sender: str) -> None:
        if (leader := self._foreign.get(news.key)) and leader.gateway == sender:
            self.release(leader)
