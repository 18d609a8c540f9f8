"""Pings and rentals, wired to the budget that they share and to the ledger that outlives us."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

import msgspec
from aiohttp import ClientSession

from warmlane.cluster.link import Link
from warmlane.cluster.members import runs_here
from warmlane.cluster.treasury import Statement, Treasury
from warmlane.core.attempt import Attempt
from warmlane.core.errors import InputError
from warmlane.core.lease import Lease
from warmlane.gateway.pings import Pings, Sent
from warmlane.gateway.rentals.book import Book
from warmlane.gateway.rentals.clients import ClientRentals
from warmlane.gateway.rentals.own import OwnRentals
from warmlane.ledger import Ledger
from warmlane.ledger.leases import read_leases
from warmlane.state.dispatcher import Dispatcher
from warmlane.state.keepalive import KeepAlive

log = logging.getLogger("warmlane")

ACCOUNTS = "accounts"
REVIEW_S = 60
RELEASE_S = 10


class Spending:
    def __init__(
        self,
        ledger: Ledger,
        link: Link,
        dispatcher: Dispatcher,
        session: ClientSession,
        record: Callable[[Attempt], None],
        clock: Callable[[], float],
    ) -> None:
        self._ledger, self._link, self._clock = ledger, link, clock
        self._reviewed_at: float | None = None
        self.treasury = Treasury(link, clock, lambda: self._reviewed_at is not None and ledger.healthy)
        self.treasury.on_change = lambda: ledger.save(
            ACCOUNTS, msgspec.json.encode(self.treasury.statement())
        )
        self.pings = Pings(KeepAlive[Sent](dispatcher), self.treasury, session, record, clock)
        self.book = Book(ledger, session, (), record, clock)
        self.own_rentals = OwnRentals(self.book, link, self.treasury)
        self.client_rentals = ClientRentals(self.book, link)

    async def review(self) -> None:
        """Read what has been spent today, and take on the leases of gateways that have stopped."""
        due = self._reviewed_at is None or monotonic() - self._reviewed_at > REVIEW_S
        if not (due and self._ledger.healthy and self._link.settled):
            return
        try:
            accounts = await asyncio.to_thread(self._ledger.load, ACCOUNTS)
            leases = await asyncio.to_thread(
                read_leases, self._ledger.location, self._clock() - 10 * REVIEW_S
            )
        except InputError:
            return
        if accounts:
            self.treasury.merge(msgspec.json.decode(accounts, type=Statement))
        for lease in leases:
            keeper = self.client_rentals if lease.owner == "client" else self.own_rentals.keeper
            keeper.review(lease, orphaned=self._is_orphan(lease))
        self._reviewed_at = monotonic()

    async def tend_rentals(self) -> None:
        await self.review()
        if self._ledger.healthy:
            self.book.save_again()
            self.client_rentals.tend()
            with suppress(InputError):  # it has just gone down; the leases wait
                await self.own_rentals.keeper.tend()

    async def close(self) -> None:
        await self.pings.close()
        last = await self._link.leave()
        try:
            async with asyncio.timeout(RELEASE_S):
                await self.own_rentals.keeper.close(last=last)
        except (TimeoutError, InputError):
            log.warning("some rented caches were not deleted and booked; the next start will see to them")
        self.book.shut()

    def _is_orphan(self, lease: Lease) -> bool:
        members = self._link.members
        if lease.state == "released" or lease.holder in (members.me, *members.peers):
            return False
        if (alive := runs_here(lease.holder)) is None:
            # Where we could not hear a gateway on another machine, we wait for its lease to end.
            would_hear = self._link.log is not None and self._link.log.spans_machines
            return would_hear or not self._ledger.shared or self._clock() >= lease.expires_at
        return not alive
