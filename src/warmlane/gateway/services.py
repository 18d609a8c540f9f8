"""What every request shares, wired in one place."""

import asyncio
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from aiohttp import ClientSession

from warmlane.cluster.link import Link
from warmlane.cluster.mirror import Mirror, Reporter
from warmlane.config import Config, key_in
from warmlane.core.attempt import Attempt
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
from warmlane.gateway.pins import Pins
from warmlane.gateway.routers import Routers
from warmlane.gateway.routes import Routes
from warmlane.gateway.snapshots import Checkpoint
from warmlane.gateway.spending import Spending
from warmlane.gateway.waiting import Waiting
from warmlane.ledger import Ledger
from warmlane.ledger.seeds import load_seeds
from warmlane.state.alerts import Watch
from warmlane.state.dispatcher import Dispatcher
from warmlane.state.fleet import Fleet
from warmlane.wire.repairs import Repairs, StableText, ToolOrder

if TYPE_CHECKING:
    from warmlane.gateway.traces import Traces

log = logging.getLogger("warmlane")


class Services:
    traces: "Traces | None" = None
    workers_folder: Path | None = None
    on_record: Callable[[Attempt], None] | None = None
    ready = True

    def __init__(
        self,
        config: Config,
        guard: Guard,
        routes: Routes,
        ledger: Ledger,
        link: Link,
        snapshot: Checkpoint,
        session: ClientSession,
        clock: Callable[[], float],
    ) -> None:
        self.config, self.guard, self.routes = config, guard, routes
        self.ledger, self.link, self.session, self.clock = ledger, link, session, clock
        self.dispatcher = dispatcher = _restored(snapshot, ledger)
        self._warned: Recent[str, float] = Recent(1000)
        self.waiting = Waiting(Fleet(dispatcher), clock)
        self.engines = Engines(dispatcher, session, clock)
        self.pins, self.routers, self.holds = (
            Pins(ledger, link, snapshot.pins),
            Routers(session),
            Holds(dispatcher, link),
        )
        self.repairs, mirror = Repairs(link.tell), Mirror(link, dispatcher, clock)
        self.explanations = Explanations(self.record, link, mirror)
        self.alerts, self._watch = Alerts(session, link), Watch()
        self.metrics = Metrics(dispatcher, self.waiting.fleet, ledger, self.alerts, link, mirror)
        self.spending = spending = Spending(ledger, link, dispatcher, session, self.record, clock)
        self.pings, self.own_rentals = spending.pings, spending.own_rentals
        self.client_rentals = spending.client_rentals

        if link.log:
            dispatcher.witness = Reporter(link)
        link.position, link.on_news = snapshot.position, self.waiting.pump
        link.secret = ledger.secret() if link.log else None
        link.on(ToolOrder, self.repairs.learn_order)
        link.on(StableText, self.repairs.learn_text)

    @property
    def secret(self) -> bytes:
        """The same at every gateway, and after a restart."""
        return self.link.secret or self.ledger.secret()

    def use(self, config: Config, routes: Routes) -> None:
        """Requests under way keep the routes that they began with."""
        webhook_url, caching = _webhook_url(config), config.caching
        self.engines.watch(routes.upstreams, config.routing.poll_s)
        self.waiting.fleet.dismiss("replan", self.clock())
        self.dispatcher.forget({u.name for u in self.routes.upstreams} - {u.name for u in routes.upstreams})
        self.metrics.follow({upstream.name for upstream in routes.upstreams})
        self.config, self.routes, self.alerts.url = config, routes, webhook_url
        self.spending.book.upstreams |= {
            upstream.name: upstream for upstream in routes.upstreams if upstream.key
        }
        self.spending.treasury.limits = {
            "pings": caching.keep_alive_usd_per_day,
            "rent": caching.rent_usd_per_day,
        }
        self._allowances = [
            Allowance(markers=caching.markers, keep_alive=pings, max_lifetime_s=caching.max_lifetime_s)
            for pings in (False, True)
        ]

    def allowance(self) -> Allowance:
        limit = self.config.caching.keep_alive_usd_per_day
        return self._allowances[limit > 0 and self.spending.treasury.covers("pings", 0.01 * limit)]

    def record(self, attempt: Attempt) -> None:
        self.ledger.append(attempt)
        self.metrics.observe(attempt)
        self._watch.observe(attempt)
        if attempt.result in ("failed", "cut") or (
            attempt.result == "error" and _is_hosts_fault(attempt.status)
        ):
            self.warn(f"{attempt.upstream}: a call failed: {attempt.status or 'no reply'}, {attempt.error}")
        if self.traces:
            self.traces.observe(attempt)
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

    async def refresh_tokens(self) -> None:
        for key in {upstream.key for upstream in self.routes.upstreams}:
            if isinstance(key, GoogleToken) and key.is_due():
                await asyncio.to_thread(key.refresh)


def _is_hosts_fault(status: int | None) -> bool:
    return is_transient(status) or status in NOT_ALLOWED


def _webhook_url(config: Config) -> str | None:
    variable = config.alerts.webhook_url_env
    url = key_in(variable, "alerts.webhook_url_env") if variable else config.alerts.webhook_url
    if url and not url.startswith(("http://", "https://")):
        raise InputError("alerts: the webhook's URL must start with http:// or https://")
    return url


def _restored(snapshot: Checkpoint, ledger: Ledger) -> Dispatcher:
    try:
        return Dispatcher(snapshot.routing, load_seeds(ledger), time.time())
    except msgspec.DecodeError:
        log.warning("the saved routing state cannot be read, so routing starts cold")
        return Dispatcher(now=time.time())
