"""The gateway's life from start to stop."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from aiohttp import web
from msgspec.structs import replace

from warmlane.catalog import Catalog, preload_prices
from warmlane.config import Config
from warmlane.core.errors import InputError
from warmlane.gateway.app import handle
from warmlane.gateway.faults import log_fault
from warmlane.gateway.guard import Guard
from warmlane.gateway.routes import Routes
from warmlane.gateway.services import Services
from warmlane.gateway.upstreams import is_discovered
from warmlane.ledger import Ledger
from warmlane.net.client import MAX_HEADER_BYTES, open_session

TICK_S = 0.5
DISCOVER_S = 5
SNAPSHOT_BYTES_PER_S = 100_000  # a large index is saved less often
DRAIN_S = 20  # Kubernetes and systemd wait longer than this before they kill

# aiohttp logs the bytes of a malformed request, which may hold a key or a prompt.
_silent = logging.getLogger("warmlane.http")
_silent.disabled = True


@dataclass(frozen=True)
class Gateway:
    url: str
    services: Services

    async def reload(self, config: Config) -> None:
        """Take up new upstreams, models, tenants and routing. On an InputError nothing has changed."""
        old = self.services.config
        config = replace(config, server=old.server, caching=old.caching, alerts=old.alerts)
        guard, routes = Guard(config), await _routes(config)
        self.services.use(config, routes)
        self.services.guard = guard


@asynccontextmanager
async def running(config: Config, clock: Callable[[], float] = time.time) -> AsyncIterator[Gateway]:
    guard = Guard(config)
    routes = await _routes(config)
    async with AsyncExitStack() as stack:
        ledger = Ledger(config.server.ledger)
        stack.callback(ledger.close)
        session = await stack.enter_async_context(open_session(config.server.timeout_s))
        services = Services(config, guard, routes, ledger, session, clock)
        stack.push_async_callback(services.close)
        services.use(config, routes)
        runner = await _listen(services)
        stack.push_async_callback(runner.cleanup)
        stack.callback(lambda: services.waiting.fleet.dismiss("refused", clock()))

        async def save() -> None:
            await asyncio.sleep(services.save() / SNAPSHOT_BYTES_PER_S)

        async def follow_dns() -> None:
            await asyncio.sleep(DISCOVER_S)
            await discover(services)

        for chore in (
            save,
            services.pings.send_due,
            services.tend_rentals,
            services.refresh_tokens,
            services.raise_alerts,
            follow_dns,
        ):
            stack.callback(asyncio.create_task(_repeat(chore)).cancel)
        if not routes.upstreams or not all(upstream.provider.self_hosted for upstream in routes.upstreams):
            asyncio.get_running_loop().run_in_executor(None, preload_prices)
        host, port = runner.addresses[0][:2]
        yield Gateway(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}", services)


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


async def _listen(services: Services) -> web.ServerRunner:
    server = web.Server(
        partial(handle, services),
        handler_cancellation=True,  # a client that leaves takes its upstream request with it
        auto_decompress=False,
        access_log=None,
        logger=_silent,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
    )
    runner = web.ServerRunner(server, shutdown_timeout=DRAIN_S / 2)  # it waits twice
    await runner.setup()
    host, port = services.config.server.host, services.config.server.port
    try:
        await web.TCPSite(runner, host, port, backlog=4096).start()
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
