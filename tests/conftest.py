import time
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web
from hypothesis import settings
from msgspec.structs import replace

from tests.support.gateway import Client, Scripted
from warmlane import config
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


@pytest.fixture
def gateway(stack, tmp_path):
    """Starts a gateway from TOML. All of a test's gateways share one ledger."""

    async def start(toml="", clock=time.time):
        parsed = config.parse(toml)
        parsed = replace(parsed, server=replace(parsed.server, port=0, ledger=str(tmp_path / "ledger.db")))
        if "poll_s" not in toml:  # a scripted host would take a poll for a request
            parsed = replace(parsed, routing=replace(parsed.routing, poll_s=0))
        own = await stack.enter_async_context(AsyncExitStack())
        started = await own.enter_async_context(running(parsed, clock))
        session = aiohttp.ClientSession(auto_decompress=False, skip_auto_headers=["Accept-Encoding"])
        return Client(started, await own.enter_async_context(session), own.aclose)

    return start
