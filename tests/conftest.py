import time
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web
from hypothesis import settings
from msgspec.structs import replace

from tests.support import servers
from tests.support.gateway import Client, Scripted, until
from tests.support.needs import missing
from warmlane import config
from warmlane.cluster import link
from warmlane.gateway.server import running
from warmlane.sim import Clock, serve_all

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def scripted(stack):
    async def start(*script, ssl_context=None):
        host = Scripted(script=list(script))
        runner = web.ServerRunner(
            web.Server(host.handle, auto_decompress=False, handler_cancellation=True), shutdown_timeout=0.1
        )
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=ssl_context).start()
        stack.push_async_callback(runner.cleanup)
        host.url = f"{'https' if ssl_context else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
        host.stop = runner.cleanup
        return host

    return start


@pytest.fixture
def serve(stack):
    """Serves simulated hosts, and gives their URLs."""
    return lambda *hosts: stack.enter_async_context(serve_all(*hosts))


@pytest.fixture(scope="session")
def real_servers():
    if reason := servers.why_unavailable():
        missing(reason)
    with servers.running(servers.Valkey) as valkey, servers.running(servers.Postgres) as postgres:
        yield valkey, postgres


@pytest.fixture
def stores(tmp_path, monkeypatch):
    """The settings that all of a test's gateways share."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setattr(link, "BEAT_S", 0.05)
    return {"ledger": str(tmp_path / "ledger.db")}


@pytest.fixture(params=["embedded", "real"])
def backends(request, stores):
    """Runs a test twice: the second time, its gateways are on Valkey and PostgreSQL."""
    if request.param == "real":
        valkey, postgres = request.getfixturevalue("real_servers")
        stores.update(state=valkey.new_database(), ledger=postgres.new_database())
    return request.param


@pytest.fixture
def gateway(stores, stack):
    """Starts a gateway from TOML."""

    async def start(toml="", clock=time.time, **server):
        parsed = config.parse(toml)
        parsed = replace(parsed, server=replace(parsed.server, port=0, **stores | server))
        if "poll_s" not in toml:  # a scripted host would take a poll for a request
            parsed = replace(parsed, routing=replace(parsed.routing, poll_s=0))
        own = await stack.enter_async_context(AsyncExitStack())
        started = await own.enter_async_context(running(parsed, clock))
        if started.services.link.up:
            await until(lambda: started.services.link.settled)
            await started.services.spending.review()
        session = aiohttp.ClientSession(auto_decompress=False, skip_auto_headers=["Accept-Encoding"])
        return Client(started, await own.enter_async_context(session), own.aclose)

    return start
