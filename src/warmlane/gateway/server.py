"""The gateway's life from start to stop."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from aiohttp import web
from msgspec.structs import replace

from warmlane.catalog import Catalog, preload_prices
from warmlane.cluster.link import Link
from warmlane.cluster.log import open_log
from warmlane.config import Config
from warmlane.core.errors import InputError
from warmlane.gateway.app import handle
from warmlane.gateway.faults import log_fault
from warmlane.gateway.guard import Guard
from warmlane.gateway.routes import Routes
from warmlane.gateway.services import Services
from warmlane.gateway.siblings import offer_metrics
from warmlane.gateway.snapshots import Snapshots, return_freed_memory
from warmlane.gateway.stalls import uploads_ended
from warmlane.gateway.upstreams import is_discovered
from warmlane.ledger import Ledger
from warmlane.net.client import MAX_HEADER_BYTES, open_session

if TYPE_CHECKING:
    from warmlane.gateway.traces import Traces
    from warmlane.gateway.workers import Worker

log = logging.getLogger("warmlane")

TICK_S = 0.5
UPLOADS_S = LAST_SAVE_S = 3
DISCOVER_S = 5
PIN_BYTES = 40
LARGE_SNAPSHOT_BYTES = 2**20
SNAPSHOT_BYTES_PER_S = 100_000  # a large index is saved less often

# aiohttp logs the bytes of a malformed request, which may hold a key or a prompt.
_silent = logging.getLogger("warmlane.http")
_silent.disabled = True


@dataclass(frozen=True)
class Gateway:
    url: str
    services: Services
    _runner: web.ServerRunner

    def hang_up(self) -> None:
        """On every client."""
        for connection in self._runner.server.connections if self._runner.server else ():
            if connection.transport:
                connection.transport.abort()

    async def reload(self, config: Config) -> None:
        """Take up all but [server]. On an InputError nothing has changed."""
        config = replace(config, server=self.services.config.server)
        if self.services.config.tenants and not config.tenants:  # as when a file is read half written
            raise InputError("it has no tenant, which would let anyone in; restart if you mean that")
        guard, routes = Guard(config), await _routes(config)
        self.services.use(config, routes)
        self.services.guard = guard


@asynccontextmanager
async def running(
    config: Config, clock: Callable[[], float] = time.time, worker: "Worker | None" = None
) -> AsyncIterator[Gateway]:
    guard, routes, server = Guard(config), await _routes(config), config.server
    async with AsyncExitStack() as stack:
        link = Link(open_log(server.state) if server.state else None, log_fault)
        stack.push_async_callback(link.close)
        ledger = Ledger(server.ledger, server.retention_days)
        stack.callback(ledger.close)
        session = await stack.enter_async_context(open_session(server.timeout_s))
        # `run` shares the ledger with a standing gateway, and must not replace what that has learnt.
        snapshots = Snapshots(ledger, link, "routing" if server.port else "passing-routing")
        services = Services(config, guard, routes, ledger, link, await snapshots.load(), session, clock)
        if server.traces:
            services.traces = _traces()
            stack.push_async_callback(asyncio.to_thread, services.traces.close)
        stack.push_async_callback(_close, services, snapshots)
        services.use(config, routes)
        await link.start()
        await services.spending.review()
        if worker:
            services.workers_folder = worker.folder
            stack.callback((await offer_metrics(worker.folder, worker.number, services.metrics.page)).close)
        for chore in _chores(services, snapshots):
            stack.callback(asyncio.create_task(_repeat(chore)).cancel)
        runner = await _listen(services, shares_port=worker is not None)
        stack.push_async_callback(_drain, services, runner)
        if not routes.upstreams or not all(upstream.provider.self_hosted for upstream in routes.upstreams):
            asyncio.get_running_loop().run_in_executor(None, preload_prices)
        host, port = runner.addresses[0][:2]
        yield Gateway(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}", services, runner)


def _chores(services: Services, snapshots: Snapshots) -> list[Callable[[], Awaitable[None]]]:
    def peer_joined() -> None:
        services.dispatcher.changes += 1  # or the server came back, perhaps without the snapshot

    async def save() -> None:
        link = services.link
        if link.members.leads and services.dispatcher.changes:
            turnover, size = link.turnover, await _save(services, snapshots)
            if size > LARGE_SNAPSHOT_BYTES:
                await asyncio.to_thread(return_freed_memory)
            # A gateway that joins needs the log to reach back to the snapshot.
            due_at = time.monotonic() + size / SNAPSHOT_BYTES_PER_S
            while time.monotonic() < due_at and link.turnover - turnover < 0.5:
                await asyncio.sleep(TICK_S)

    async def follow_dns() -> None:
        await asyncio.sleep(DISCOVER_S)
        await discover(services)

    services.link.members.on_join.append(peer_joined)
    spending = services.spending
    return [
        save,
        follow_dns,
        spending.pings.send_due,
        spending.tend_rentals,
        services.refresh_tokens,
        services.raise_alerts,
    ]


async def _save(services: Services, snapshots: Snapshots, wait_s: float | None = None) -> int:
    """Returns the snapshot's size."""
    services.dispatcher.changes = 0
    routing, pins = services.dispatcher.snapshot(), services.pins.known.items() if services.link.log else []
    await snapshots.save(routing, pins, wait_s)
    return len(routing) + PIN_BYTES * len(pins)


async def _drain(services: Services, runner: web.ServerRunner) -> None:
    server, services.ready = services.config.server, False
    await asyncio.sleep(server.unready_s)
    services.waiting.fleet.dismiss("refused", services.clock())
    await uploads_ended(min(UPLOADS_S, server.drain_s))  # aiohttp stops reading at cleanup
    began = time.monotonic()
    await runner.cleanup()
    if time.monotonic() - began >= 0.99 * server.drain_s > 0:  # timers may fire a little early
        log.warning("replies still under way after server.drain_s, %g s, were cut", server.drain_s)


async def _close(services: Services, snapshots: Snapshots) -> None:
    services.engines.watch((), 0)
    services.explanations.drain()
    await services.spending.close()
    # After that, so that whoever starts next does not hear of rentals that we have just deleted.
    if services.dispatcher.changes or services.link.log:
        await _save(services, snapshots, LAST_SAVE_S)


def _traces() -> "Traces":
    try:
        from warmlane.gateway.traces import Traces
    except ImportError:
        raise InputError(
            "server.traces needs the `otel` extra; in the checkout: pip install '.[otel]'"
        ) from None
    return Traces()


async def _routes(config: Config) -> Routes:
    return await asyncio.to_thread(Routes, config, Catalog(config.providers))  # it may use the network


async def discover(services: Services) -> None:
    config = services.config
    if any(map(is_discovered, config.upstreams.values())):
        with suppress(InputError):  # while a name does not resolve, its replicas stay
            routes = await _routes(config)
            if config is services.config and _names(routes) != _names(services.routes):
                services.use(config, routes)


def _names(routes: Routes) -> list[str]:
    return [upstream.name for upstream in routes.upstreams]


async def _listen(services: Services, *, shares_port: bool) -> web.ServerRunner:
    server = web.Server(
        partial(handle, services),
        handler_cancellation=True,  # a client that leaves takes its upstream request with it
        auto_decompress=False,
        access_log=None,
        keepalive_timeout=services.config.server.client_timeout_s,  # it also ends slow headers
        logger=_silent,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
    )
    runner = web.ServerRunner(
        server, shutdown_timeout=max(0.01, services.config.server.drain_s / 2)
    )  # it waits twice
    await runner.setup()
    host, port = services.config.server.host, services.config.server.port
    try:
        await web.TCPSite(runner, host, port, backlog=4096, reuse_port=shares_port).start()
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror or error}") from None
    return runner


async def _repeat(chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(TICK_S)
        try:
            await chore()
        except Exception as error:
            log_fault(chore.__name__, error)
