import pytest

from tests.support.gateway import CHAT, pool


@pytest.fixture
def before(gateway, serve, clock):
    """A gateway before hosts. What it gives sends a body, and returns that request's row."""

    async def start(provider, *hosts, extra="", path=CHAT):
        for host in hosts:
            host.clock = clock
        client = await gateway(extra + pool(provider, await serve(*hosts)), clock)

        async def send(body, after_s=5):
            clock.advance(after_s)
            assert (await client.post(body, path)).status == 200
            return (await client.rows())[-1]

        send.client = client
        return send

    return start
