"""Objects that the gateway rents for repeated prefixes. All calls to the host are off the request path."""

import asyncio
import logging
import os
from collections.abc import Coroutine, Mapping

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from warmlane.core.budget import Budget
from warmlane.core.edits import RentalUse
from warmlane.core.lease import Lease
from warmlane.core.prompt import DIGEST_BYTES
from warmlane.core.recent import Recent
from warmlane.core.renting import Prospect, RentalTerms, wants_object
from warmlane.gateway.call_id import new_request_id
from warmlane.gateway.rentals.book import Book
from warmlane.gateway.upstreams import Upstream
from warmlane.state.flight import Flight
from warmlane.wire.cache_objects import APIS, MoonshotObjects, fingerprint, minimum_in
from warmlane.wire.format import Request

log = logging.getLogger("warmlane")

PROSPECTS_PER_START = 8  # of those that begin with the same segment
REFUSED_S = 3600
SAFE_S = 2  # an object this near its expiry is not used
RETRY_S = 30
READY_POLLS = 20


class Rented(Struct, eq=False):
    lease: Lease
    prospect: Prospect
    terms: RentalTerms
    fingerprint: bytes
    saved_usd: float = 0
    usable_until: float = 0  # as the host has confirmed it
    busy: bool = True


class OwnRentals:
    def __init__(self, book: Book, usd_per_day: float, spent_today_usd: float, orphans: list[Lease]) -> None:
        self._book, self._limit, self._clock = book, usd_per_day, book.clock
        self._budget = Budget()
        self._budget.reserve(spent_today_usd, float("inf"), self._clock())
        self._prospects: Recent[tuple[str, str, int], list[Prospect]] = Recent(5000)
        self._rented: dict[Prospect, Rented] = {}
        self._ending = dict.fromkeys(orphans, 0.0)  # and when to try next
        self._minimums: dict[tuple[str, str], int] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def applies(self, flight: Flight, upstream: Upstream, headers: Mapping[str, str]) -> bool:
        """On our own credentials only, since we must be able to delete what we make."""
        prompt = flight.plan.prompt
        if not (self._limit and upstream.key and flight.candidate.target.contract.rental and prompt.depth):
            return False
        own_object = prompt.partial or MoonshotObjects.HEADER in headers
        return bool(flight.plan.allowance) and not own_object and not prompt.manual

    def use(self, flight: Flight, request: Request, path: str, implicit_tokens: float) -> RentalUse | None:
        """The object that saves this request most, if any does."""
        now = self._clock()
        for prospect in self._along(flight, path):
            rented = self._rented.get(prospect)
            if (
                rented
                and now < rented.usable_until - SAFE_S
                and len(prospect.digests) < len(flight.prompt.digests)
            ):
                api, depth = APIS[rented.lease.api], len(prospect.digests) // DIGEST_BYTES
                saving = rented.terms.saving_usd(prospect.tokens, implicit_tokens)
                fits = api.rentable_depth(request, depth) == depth
                if saving > 0 and fits and fingerprint(api.content(request, depth)) == rented.fingerprint:
                    rented.saved_usd += saving
                    prospect.used(rented.terms, now)
                    return self._use(rented, depth, now)
        return None

    def observe(self, flight: Flight, upstream: Upstream, request: Request, path: str) -> None:
        """Take in a request that went without an object, and rent one if it is time."""
        prompt, usage, target = flight.plan.prompt, flight.outcome.usage, flight.candidate.target
        rental, now = target.contract.rental, self._clock()
        assert rental
        terms = RentalTerms.of(rental, target.rates(usage.input_tokens or 0, now))
        if terms is None or not usage.input_tokens:
            return
        api = APIS[rental.api]
        self._notice(flight, path, api.rentable_depth(request, flight.plan.match.depth))
        for prospect in self._along(flight, path):
            depth = len(prospect.digests) // DIGEST_BYTES
            if prospect in self._rented:
                return
            # Media is sized by the host's count, since only the text that follows it is ours to estimate.
            prospect.tokens = max(0, usage.input_tokens - (prompt.tokens - prompt.tokens_at(depth)))
            prospect.used(terms, now)
            minimum = self._minimums.get((upstream.name, target.model), rental.min_tokens)
            wanted = wants_object(prospect, terms, usage, now) and prospect.tokens >= minimum
            if wanted and api.rentable_depth(request, depth) == depth:
                lease = Lease(
                    id=new_request_id(now),
                    owner="warmlane",
                    state="pending",
                    holder=str(os.getpid()),
                    api=rental.api,
                    provider=upstream.provider.name,
                    upstream=upstream.name,
                    root=api.root_of(path),
                    tenant=flight.caller.tenant,
                    model=target.model,
                    name=None,
                    tokens=usage.input_tokens,  # an upper bound, until the host says
                    usd_per_hour=terms.rent_usd(usage.input_tokens, 3600),
                    creation_usd=usage.input_tokens * terms.creation,
                    created_at=now,
                    expires_at=now + terms.ttl_s(prospect),
                    last_used_at=now,
                )
                if self._budget.reserve(lease.committed_usd, self._limit, now):
                    content = api.content(request, depth)
                    rented = self._rented[prospect] = Rented(lease, prospect, terms, fingerprint(content))
                    self._spawn(self._create(rented, content))
                return

    def vanished(self, name: str) -> None:
        """The host refused an object, and took the same request inline."""
        for rented in [each for each in self._rented.values() if each.lease.name == name]:
            if rented.lease.uses <= 1:  # it never worked, so another would not
                rented.prospect.refused_until = self._clock() + REFUSED_S
            self._end(rented)

    async def tend(self) -> None:
        now = self._clock()
        for rented in list(self._rented.values()):
            self._book.accrue(rented.lease)
            idle_s = now - rented.lease.last_used_at
            if not rented.busy and (
                idle_s >= rented.terms.idle_s(rented.prospect) or now >= rented.usable_until
            ):
                self._end(rented)
        due = [lease for lease, at in self._ending.items() if at <= now]
        self._ending |= dict.fromkeys(due, now + RETRY_S)
        for lease, released in zip(due, await asyncio.gather(*map(self._book.release, due)), strict=True):
            if released:
                self._ending.pop(lease, None)

    async def settled(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def release_all(self) -> None:
        await self._release([rented for rented in self._rented.values() if not rented.busy])
        await self.settled()  # a slow creation must not keep the others alive
        await self._release(list(self._rented.values()))

    async def _release(self, ending: list[Rented]) -> None:
        for rented in ending:
            self._end(rented)
        self._ending = dict.fromkeys(self._ending, 0.0)
        await self.tend()

    def _along(self, flight: Flight, path: str) -> list[Prospect]:
        """The prospects that this prompt starts with, longest first."""
        known = self._prospects.get(_key(flight, path)) or ()
        found = [prospect for prospect in known if flight.prompt.digests.startswith(prospect.digests)]
        return sorted(found, key=lambda prospect: -len(prospect.digests))

    def _notice(self, flight: Flight, path: str, depth: int) -> None:
        known, digests = (
            self._prospects.get(_key(flight, path)) or [],
            flight.prompt.digests[: depth * DIGEST_BYTES],
        )
        if depth and all(prospect.digests != digests for prospect in known):
            known.sort(key=lambda each: (each in self._rented, each.proven, each.regret_usd, each.last_at))
            kept = [*known[1 - PROSPECTS_PER_START :], Prospect(digests, flight.plan.match.last_at)]
            self._prospects.put(_key(flight, path), kept)

    def _use(self, rented: Rented, depth: int, now: float) -> RentalUse:
        lease, terms, api = rented.lease, rented.terms, APIS[rented.lease.api]
        lease.last_used_at, lease.uses, ttl_s = now, lease.uses + 1, None
        if lease.expires_at - now < terms.idle_s(rented.prospect) and not rented.busy:
            wanted_s = terms.ttl_s(rented.prospect)
            if self._budget.reserve(
                terms.rent_usd(lease.tokens, now + wanted_s - lease.expires_at), self._limit, now
            ):
                lease.expires_at, ttl_s, rented.busy = now + wanted_s, wanted_s, True
                self._spawn(self._extend(rented, ttl_s))
        assert lease.name
        return RentalUse(lease.api, lease.name, depth, api.headers(lease.name, ttl_s))

    async def _create(self, rented: Rented, content: bytes) -> None:
        lease, calls = rented.lease, self._book.calls(rented.lease)
        assert calls
        reserved = lease.committed_usd
        try:
            await self._book.save(lease)  # first, so that a crash cannot leave an object unrecorded
            answer = await calls.create(content, round(lease.expires_at - lease.created_at))
            if made := APIS[lease.api].read(answer.json):
                lease.name, lease.state = made.name, "active"
                lease.resize(made.tokens)
                rented.prospect.tokens = lease.tokens
                self._budget.correct(reserved, lease.committed_usd, lease.created_at)
                await self._book.save(lease)
                for _ in range(READY_POLLS):
                    if made and made.ready:
                        rented.usable_until = lease.expires_at
                        break
                    await asyncio.sleep(0.5)
                    made = await calls.look()
            elif answer.status is not None and 400 <= answer.status < 500:
                if minimum := minimum_in(answer.body):
                    self._minimums[lease.upstream, lease.model] = minimum
                log.warning("%s refused a cache object with status %d", lease.upstream, answer.status)
                self._budget.correct(reserved, 0, lease.created_at)
                await self._book.close(lease, lease.created_at)
        finally:
            rented.busy = False
            if not rented.usable_until:
                rented.prospect.refused_until = self._clock() + REFUSED_S
                self._end(rented)

    async def _extend(self, rented: Rented, ttl_s: int) -> None:
        lease, calls = rented.lease, self._book.calls(rented.lease)
        try:
            await self._book.save(lease)
            if APIS[lease.api].extends_on_use or (calls and await calls.extend(ttl_s)):
                rented.usable_until = lease.expires_at
        finally:
            rented.busy = False

    def _end(self, rented: Rented) -> None:
        self._rented.pop(rented.prospect, None)
        rented.prospect.proven = rented.saved_usd > rented.lease.committed_usd
        rented.prospect.regret_usd = 0
        if rented.lease.state != "released":
            self._ending[rented.lease] = 0

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)


def _key(flight: Flight, path: str) -> tuple[str, str, int]:
    """The path holds the model and, on Vertex, the project and region."""
    start = xxh3_64_intdigest(flight.prompt.digests[:DIGEST_BYTES], flight.plan.scope)
    return flight.candidate.target.name, path.rpartition(":")[0], start
