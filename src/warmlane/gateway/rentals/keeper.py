"""The life of the objects that we rent. All calls to the host are off the request path.

Any gateway may use an object. One holds it: that one extends it, and deletes it when none has used it for a
while. When the holder stops, another takes over, and the last to stop deletes it.
"""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from warmlane.cluster.link import Link
from warmlane.cluster.members import UNSTAMPED, Stamp
from warmlane.cluster.treasury import Bid, Treasury
from warmlane.core.errors import InputError
from warmlane.core.lease import Lease
from warmlane.core.recent import Recent
from warmlane.core.renting import Prospect, RentalTerms
from warmlane.gateway.rentals.book import Book
from warmlane.gateway.rentals.prospects import Prospects
from warmlane.wire.cache_objects import APIS, minimum_in

log = logging.getLogger("warmlane")

REFUSED_S = 3600
RETRY_S = 30
BID_S = 5  # by when the others have heard of the object itself
READY_POLLS = 20


class Rented(Struct, eq=False):
    lease: Lease
    prospect: Prospect
    terms: RentalTerms
    fingerprint: bytes
    saved_usd: float = 0
    usable_until: float = 0  # as the host has confirmed it
    stamp: Stamp = UNSTAMPED  # until the money for it has been granted


class Used(Struct):
    prospect: Prospect
    saved_usd: float
    usable_until: float


class GivenUp(Struct):
    prospect: Prospect
    lease_id: str


class Keeper:
    def __init__(self, book: Book, link: Link, treasury: Treasury, prospects: Prospects) -> None:
        self._book, self._link, self._treasury, self._prospects = book, link, treasury, prospects
        self._clock, self._me = book.clock, link.members.me
        self.rented: dict[tuple[object, bytes], Rented] = {}  # by `Prospect.key`
        self.minimums: dict[tuple[str, str], int] = {}  # as hosts have told us, by upstream and model
        self._ending: dict[Lease, float] = {}  # and when to try next
        self._busy: dict[Rented, asyncio.Task[None]] = {}
        self._given_up: Recent[str, bool] = Recent(10_000)  # leases' ids
        link.on(Rented, self._heard_of)
        link.on(Used, self._heard_used)
        link.on(GivenUp, self._heard_given_up)
        link.members.on_join.append(self._tell_all)

    def rent(self, rented: Rented, content: bytes) -> None:
        self._keep(rented)
        self._spawn(rented, self._create(rented, content))

    def used(self, rented: Rented, saved_usd: float) -> None:
        self._link.tell(Used(rented.prospect, saved_usd, rented.usable_until))
        self._count_use(rented, saved_usd)

    def end(self, rented: Rented) -> None:
        prospect = rented.prospect
        prospect.proven, prospect.regret_usd = rented.saved_usd > rented.lease.committed_usd, 0
        self._link.tell(GivenUp(prospect, rented.lease.id), urgent=True)
        self._drop(rented)

    def review(self, lease: Lease, *, orphaned: bool) -> None:
        """Take in the ledger's copy. Nobody knows what an orphan holds, unless it is in use."""
        in_use = [rented for rented in self.rented.values() if rented.lease.id == lease.id]
        if in_use and lease.state == "released":
            in_use[0].lease.state = "released"
            self._drop(in_use[0])
        elif orphaned and not in_use and all(each.id != lease.id for each in self._ending):
            self._ending[lease] = 0

    async def tend(self) -> None:
        now = self._clock()
        for rented in list(self.rented.values()):
            lease = rented.lease
            if self._link.inherits(lease.holder):
                self._take_over(rented)
            if lease.holder != self._me:
                if now >= lease.expires_at + RETRY_S:  # the news of its end was lost
                    self._drop(rented)
                    self._given_up.pop(lease.id)  # or that of an extension, which we may yet hear
            elif rented not in self._busy:
                if self._book.accrue(lease):
                    self._changed(rented)
                # While we cannot hear the others, they may be using it.
                idle = self._link.settled and now - lease.last_used_at >= rented.terms.idle_s(rented.prospect)
                if idle or now >= rented.usable_until:
                    self.end(rented)
        unfinished = [rented.lease for rented in self._busy]
        due = [lease for lease, at in self._ending.items() if at <= now and lease not in unfinished]
        self._ending |= dict.fromkeys(due, now + RETRY_S)
        for lease, released in zip(due, await asyncio.gather(*map(self._book.release, due)), strict=True):
            if released:
                self._ending.pop(lease, None)

    async def idle(self) -> None:
        while self._busy:
            await asyncio.wait(self._busy.values())

    async def close(self, *, last: bool) -> None:
        """Those that others can use are left to them. A slow creation must not keep the rest alive."""
        unfinished = [rented for rented in self._busy if not rented.usable_until]
        if last:
            await self._release([rented for rented in self.rented.values() if rented not in self._busy])
        await self.idle()
        await self._release([rented for rented in self.rented.values() if last or rented in unfinished])

    async def _release(self, ending: list[Rented]) -> None:
        for rented in ending:
            rented.lease.holder = self._me
            self.end(rented)
        await asyncio.gather(*map(self._book.release, self._ending))
        self._ending = {lease: 0 for lease in self._ending if lease.state != "released"}

    async def _create(self, rented: Rented, content: bytes) -> None:
        lease, prospect = rented.lease, rented.prospect
        bid = Bid(xxh3_64_intdigest(ascii(prospect.key).encode()), lease.created_at + BID_S)
        if not await self._treasury.reserve("rent", lease.committed_usd, lease.created_at, bid):
            lease.state = "released"
            return self._drop(rented)
        if not self._is_current(rented):  # we have heard of another meanwhile
            return self._treasury.correct("rent", -lease.committed_usd, lease.created_at)
        self._changed(rented)
        try:
            await self._make(rented, content)
        except InputError as error:
            log.warning("a cache object is given up: %s", error)
        finally:
            if not self._is_current(rented):
                self._drop(rented)
            elif rented.usable_until:
                self._changed(rented)
            else:
                prospect.refused_until = self._clock() + REFUSED_S
                self.end(rented)
        return None

    async def _make(self, rented: Rented, content: bytes) -> None:
        lease, calls, reserved = rented.lease, self._book.calls(rented.lease), rented.lease.committed_usd
        assert calls
        await self._book.save(lease)  # first, so that a crash cannot leave an object unrecorded
        answer = await calls.create(content, round(lease.expires_at - lease.created_at))
        if made := APIS[lease.api].read(answer.json):
            lease.name, lease.state = made.name, "active"
            lease.resize(made.tokens)
            rented.prospect.tokens = lease.tokens
            self._treasury.correct("rent", lease.committed_usd - reserved, lease.created_at)
            await self._book.save(lease)
            for _ in range(READY_POLLS):
                if made and made.ready:
                    rented.usable_until = lease.expires_at
                    break
                await asyncio.sleep(0.5)
                made = await calls.look()
        elif answer.status is not None and 400 <= answer.status < 500:
            if minimum := minimum_in(answer.body):
                self.minimums[lease.upstream, lease.model] = minimum
            log.warning("%s refused a cache object with status %d", lease.upstream, answer.status)
            self._treasury.correct("rent", -reserved, lease.created_at)
            await self._book.close(lease, lease.created_at)

    def _count_use(self, rented: Rented, saved_usd: float) -> None:
        lease, now = rented.lease, self._clock()
        rented.saved_usd += saved_usd
        lease.last_used_at, lease.uses = now, lease.uses + 1
        ends_soon = lease.expires_at - now < rented.terms.idle_s(rented.prospect)
        if ends_soon and lease.holder == self._me and rented not in self._busy:
            self._spawn(rented, self._extend(rented, now))

    async def _extend(self, rented: Rented, now: float) -> None:
        lease, calls, ttl_s = (
            rented.lease,
            self._book.calls(rented.lease),
            rented.terms.ttl_s(rented.prospect),
        )
        usd = rented.terms.rent_usd(lease.tokens, now + ttl_s - lease.expires_at)
        if calls and await self._treasury.reserve("rent", usd, now) and lease.state == "active":
            lease.expires_at = now + ttl_s
            with suppress(InputError):  # unrecorded, it is not extended
                await self._book.save(lease)
                if not APIS[lease.api].extends_on_use and await calls.extend(ttl_s):
                    rented.usable_until = lease.expires_at
            self._changed(rented)

    def _take_over(self, rented: Rented) -> None:
        rented.lease.holder = self._me
        self._book.save(rented.lease)
        self._changed(rented)

    def _is_current(self, rented: Rented) -> bool:
        return self.rented.get(rented.prospect.key) is rented

    def _changed(self, rented: Rented) -> None:
        if self._is_current(rented):
            rented.stamp = self._link.members.stamp(rented.stamp, self._clock())
            self._link.tell(rented, urgent=True)

    def _keep(self, rented: Rented) -> None:
        self.rented[rented.prospect.key], rented.prospect.rented = rented, True

    def _drop(self, rented: Rented) -> None:
        lease = rented.lease
        self._given_up.put(lease.id, True)
        if self._is_current(rented):
            del self.rented[rented.prospect.key]
            rented.prospect.rented = False
        if lease.holder == self._me and lease.state != "released":
            if (
                APIS[lease.api].extends_on_use and rented.usable_until
            ):  # no request took the last extension there
                lease.expires_at = rented.usable_until
            self._ending[lease] = 0

    def _tell_all(self) -> None:
        """Not only our own, since their holder may be the gateway that is starting again."""
        for rented in self.rented.values():
            if rented.stamp != UNSTAMPED:
                self._link.tell(rented)

    def _heard_of(self, theirs: Rented, _: str) -> None:
        theirs.prospect = self._prospects.merged(theirs.prospect)
        ours = self.rented.get(theirs.prospect.key)
        if self._given_up.get(theirs.lease.id):
            self._link.tell(GivenUp(theirs.prospect, theirs.lease.id))
        elif ours is None or ours.stamp == UNSTAMPED:
            self._keep(theirs)
        elif ours.lease.id == theirs.lease.id:
            if theirs.stamp > ours.stamp:
                self._keep(theirs)
        elif theirs.lease.id > ours.lease.id:  # it was rented since, so its gateway knew of ours no more
            self._drop(ours)
            self._keep(theirs)

    def _heard_used(self, news: Used, _: str) -> None:
        if rented := self.rented.get(self._prospects.merged(news.prospect).key):
            rented.usable_until = max(rented.usable_until, news.usable_until)
            self._count_use(rented, news.saved_usd)

    def _heard_given_up(self, news: GivenUp, _: str) -> None:
        rented = self.rented.get(self._prospects.merged(news.prospect).key)
        if rented and rented.lease.id == news.lease_id:
            self._drop(rented)

    def _spawn(self, rented: Rented, work: Coroutine[None, None, None]) -> None:
        self._busy[rented] = task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self._busy.pop(rented))
