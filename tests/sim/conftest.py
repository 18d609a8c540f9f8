from contextlib import AsyncExitStack

import aiohttp
import pytest

from tests.sim.client import Client
from warmlane.sim import Clock, serve


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def start(clock):
    """Serve a host or router on the test's clock, and return a client of it."""
    async with AsyncExitStack() as stack:

        async def start(site):
            site.clock = clock
            url = await stack.enter_async_context(serve(site))
            return Client(site, url, await stack.enter_async_context(aiohttp.ClientSession()))

        yield start
