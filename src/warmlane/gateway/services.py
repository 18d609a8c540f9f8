"""What every request shares, wired in one place."""

import asyncio
import logging
import time
from collections.abc import Callable

import msgspec
from aiohttp import ClientSession

from warmlane.config import Config, key_in
from warmlane.core.attempt import Attempt
from warmlane.core.budget import DAY_S
from warmlane.core.errors import InputError
from warmlane.core.failover import NOT_ALLOWED, is_transient
from warmlane.core.figures import printable
from warmlane.core.recent import Recent
from warmlane.core.spending import Allowance
from warmlane.gateway.alerts import Alerts
from warmlane.gateway.engines import Engines
from warmlane.gateway.explanations import Explanations
from warmlane.gateway.google import GoogleToken
from warmlane.gateway.guard import Guard
from warmlane.gateway.holds import Holds
from warmlane.gateway.metrics import Metrics
from warmlane.gateway.pings import Pings, Sent
from warmlane.gateway.pins import Pins
from warmlane.gateway.rentals.book import Book, is_orphan
from warmlane.gateway.rentals.clients import ClientRentals
from warmlane.gateway.rentals.own import OwnRentals
from warmlane.gateway.routers import Routers
from warmlane.gateway.routes import Routes
from warmlane.gateway.waiting import Waiting
from warmlane.ledger import Ledger
from warmlane.ledger.leases import read_leases
from warmlane.ledger.seeds import load_seeds
from warmlane.state.alerts import Watch
from warmlane.state.dispatcher import Dispatcher
from warmlane.state.fleet import Fleet
from warmlane.state.keepalive import KeepAlive
from warmlane.wire.repairs import Repairs

log = logging.getLogger("warmlane")


class Services:
    def __init__(
        self,
        config: Config,
        guard: Guard,
        routes: Routes,
        ledger: Ledger,
        session: ClientSession,
        clock: Callable[[], float],
    ) -> None:
        self.config, self.guard, self.routes = config, guard, routes
        self.ledger, self.session, self.clock = ledger, session, clock
        self.secret = ledger.secret()
        # `run` shares the ledger with a standing gateway, and must not replace what that has learnt.
        self._snapshot = "dispatcher" if config.server.port else "passing dispatcher"
        self.dispatcher = dispatcher = _restored(ledger, self._snapshot)
        self._warned: Recent[str, float] = Recent(1000)
        self.on_record: Callable[[Attempt], None] | None = None
        self.waiting = Waiting(Fleet(dispatcher), clock)
        self.engines = Engines(dispatcher, session, clock)
        self.alerts, self._watch = Alerts(session, _webhook_url(config)), Watch()
        self.metrics = Metrics(dispatcher, self.waiting.fleet, ledger, self.alerts)
        self.explanations = Explanations(self.record)
        self.pins, self.routers, self.holds, self.repairs = (
            Pins(ledger),
            Routers(session),
            Holds(dispatcher),
            Repairs(),
        )

        caching = config.caching
        self._allowances = [
            Allowance(markers=caching.markers, keep_alive=pings, max_lifetime_s=caching.max_lifetime_s)
            for pings in (False, True)
        ]
        schedule: KeepAlive[Sent] = KeepAlive(
            dispatcher.warmth, dispatcher.ping_budget, caching.keep_alive_usd_per_day
        )
        self.pings = Pings(schedule, session, self.record, clock)

        self._book = Book(ledger, session, routes.upstreams, self.record, clock)
        today = clock() // DAY_S * DAY_S
        leases = read_leases(ledger.location, today)
        ours = [lease for lease in leases if lease.owner == "warmlane"]
        spent_usd = sum(lease.committed_usd for lease in ours if lease.name or lease.state != "released")
        self.own_rentals = OwnRentals(
            self._book, caching.rent_usd_per_day, spent_usd, list(filter(is_orphan, ours))
        )
        self.client_rentals = ClientRentals(
            self._book, [e for e in leases if e.owner == "client" and is_orphan(e)]
        )

    def use(self, config: Config, routes: Routes) -> None:
        """Requests under way keep the routes that they began with."""
        self.engines.watch(routes.upstreams, config.routing.poll_s)
        self.waiting.fleet.dismiss("replan", self.clock())
        self.dispatcher.forget({u.name for u in self.routes.upstreams} - {u.name for u in routes.upstreams})
        self.config, self.routes = config, routes
        self._book.upstreams |= {upstream.name: upstream for upstream in routes.upstreams if upstream.key}

    def allowance(self, now: float) -> Allowance:
        return self._allowances[self.pings.schedule.has_funds(now)]

    def record(self, attempt: Attempt) -> None:
        self.ledger.append(attempt)
        self.metrics.observe(attempt)
        self._watch.observe(attempt)
        if attempt.result in ("failed", "cut") or (
            attempt.result == "error" and _is_hosts_fault(attempt.status)
        ):
            self.warn(f"{attempt.upstream}: a call failed: {attempt.status or 'no reply'}, {attempt.error}")
        if attempt.kind == "ping":
            self.dispatcher.changes += 1  # the day's budget is in the snapshot
        if self.on_record:
            self.on_record(attempt)

    def warn(self, message: str) -> None:
        """At most once a minute for each message."""
        if self._warned.get(message) != (minute := self.clock() // 60):
            self._warned.put(message, minute)
            log.warning("%s", printable(message))

    async def raise_alerts(self) -> None:
        now, records = self.clock(), self.dispatcher.learnt.records.items()
        await self.alerts.update(
            list(self._watch.alerts(records, self.client_rentals.leases.values(), now)), now
        )

    async def tend_rentals(self) -> None:
        self.client_rentals.tend()
        await self.own_rentals.tend()

    async def refresh_tokens(self) -> None:
        for key in {upstream.key for upstream in self.routes.upstreams}:
            if isinstance(key, GoogleToken) and key.is_due():
                await asyncio.to_thread(key.refresh)

    def save(self) -> int:
        """Queue a snapshot of what was learnt, if anything was. Returns its size."""
        if not self.dispatcher.changes:
            return 0
        self.dispatcher.changes = 0
        self.ledger.save(self._snapshot, snapshot := self.dispatcher.snapshot())
        return len(snapshot)

    async def close(self) -> None:
        self.engines.watch((), 0)
        self.explanations.drain()
        self.save()
        try:
            async with asyncio.timeout(10):
                await self.own_rentals.release_all()
        except TimeoutError:
            log.warning("some rented caches were not deleted in time; the next start will see to them")
        self._book.shut()


def _is_hosts_fault(status: int | None) -> bool:
    return is_transient(status) or status in NOT_ALLOWED


def _webhook_url(config: Config) -> str | None:
    variable = config.alerts.webhook_url_env
    url = key_in(variable, "alerts.webhook_url_env") if variable else config.alerts.webhook_url
    if url and not url.startswith(("http://", "https://")):
        raise InputError("alerts: the webhook's URL must start with http:// or https://")
    return url


def _restored(ledger: Ledger, name: str) -> Dispatcher:
    try:
        return Dispatcher(ledger.load(name), load_seeds(ledger), time.time())
    except msgspec.DecodeError:
        log.warning("the saved routing state cannot be read, so routing starts cold")
        return Dispatcher(now=time.time())
