"""The record of leases, and of what they cost."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from aiohttp import ClientSession
from msgspec.structs import replace

from warmlane.core.attempt import Attempt
from warmlane.core.lease import Lease
from warmlane.core.settle import lease_rows
from warmlane.gateway.rentals.calls import TIMEOUT_S, ObjectCalls
from warmlane.gateway.upstreams import Upstream
from warmlane.ledger import Ledger
from warmlane.ledger.leases import save_lease


class Book:
    def __init__(
        self,
        ledger: Ledger,
        session: ClientSession,
        upstreams: Iterable[Upstream],
        record: Callable[[Attempt], None],
        clock: Callable[[], float],
    ) -> None:
        self._ledger, self.clock = ledger, clock
        self._session, self._record = session, record
        self.upstreams = {upstream.name: upstream for upstream in upstreams}
        self._unsaved: set[Lease] = set()
        self._writer = ThreadPoolExecutor(1, "leases")  # one thread keeps the writes in order

    def calls(self, lease: Lease) -> ObjectCalls | None:
        """None without a credential of our own for the lease's upstream."""
        upstream = self.upstreams.get(lease.upstream)
        return ObjectCalls(self._session, upstream, lease) if upstream and upstream.key else None

    def save(self, lease: Lease) -> "asyncio.Future[None]":
        """Done once the lease, and every row before it, is on disk."""
        self._unsaved.discard(lease)
        loop = asyncio.get_running_loop()
        saved = loop.run_in_executor(self._writer, save_lease, self._ledger, replace(lease))
        saved.add_done_callback(partial(self._note_failure, lease))
        return saved

    def _note_failure(self, lease: Lease, saved: "asyncio.Future[None]") -> None:
        if saved.cancelled() or saved.exception():
            self._unsaved.add(lease)

    def save_again(self) -> None:
        """Those that the ledger did not take."""
        for lease in list(self._unsaved):
            self.save(lease)

    def accrue(self, lease: Lease) -> bool:
        """Book the whole hours that a lease has run. False if there is no new one."""
        hours = int((min(self.clock(), lease.expires_at) - lease.created_at) // 3600)
        if due := hours > lease.booked_hours and lease.state == "active":
            for row in lease_rows(lease, lease.created_at + 3600 * hours):
                self._record(row)
            lease.booked_hours = hours
            self.save(lease)
        return due

    def close(self, lease: Lease, ended_at: float) -> "asyncio.Future[None]":
        """Its rows have the lease's id, so a crash between them and the lease cannot count it twice."""
        lease.state, lease.ended_at = "released", ended_at
        for row in lease_rows(lease, ended_at) if lease.name else ():
            self._record(row)
        return self.save(lease)

    async def release(self, lease: Lease) -> bool:
        """Delete the object, finding it first if its creation was never confirmed. False: try again later."""
        calls, now = self.calls(lease), self.clock()
        if calls and lease.name is None:
            found = await calls.find()
            if found:
                lease.name, lease.state = found[0].name, "active"
                lease.resize(found[0].tokens)
                await self.save(lease)
            elif now < (lease.expires_at if found is None else lease.created_at + TIMEOUT_S):
                return False  # the call that creates it may still be under way
            elif now >= lease.expires_at:
                lease.name = "unconfirmed"  # it may have come and gone unseen, so it is charged
        if now < lease.expires_at and lease.name and not (calls and await calls.delete()):
            return False
        if now < lease.expires_at and not calls:
            return False
        # Whether deletion stops the rent is not documented, so our own spending assumes that it does not.
        await self.close(lease, lease.expires_at if lease.owner == "warmlane" else min(now, lease.expires_at))
        return True

    def shut(self) -> None:
        self._writer.shutdown()
