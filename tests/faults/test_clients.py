import asyncio

import pytest
from yarl import URL

from benchmarks.soak import checks
from benchmarks.soak.clients import HABITS
from tests.support.gateway import CHAT, pool
from warmlane.gateway.memory import held_bytes


@pytest.mark.parametrize("habit", HABITS)
async def test_a_client_that_stops_frees_its_host_and_one_that_crawls_is_served(rig, habit):
    users, client, fleet = await rig(client_timeout_s=1.5)
    entry = await users.ask(0, habit=habit)
    assert entry.outcome == checks.EXPECTED.get(habit, "ok")
    assert not users.book.open_visits
    assert not list(checks.buffered(fleet))
    result = "ok" if entry.outcome == "ok" else "abandoned"
    assert [row["result"] for row in await client.rows()] == [result] * len(entry.visits)


async def test_a_client_that_waits_for_a_slow_host_is_not_dropped(rig):
    users, _, _ = await rig(timeout_s=1, client_timeout_s=0.3)
    assert (await users.ask(0, faults=["stall"])).outcome == "ok"


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"POST /v1/files HTTP/1.1\r\nHo",
        b"POST /v1/files HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n\r\nan upload",
    ],
)
async def test_a_connection_that_falls_silent_is_closed(gateway, scripted, sent):
    host = await scripted()
    config = f'[server]\nclient_timeout_s = 0.3\n[upstreams.a]\nprovider = "vllm"\nurl = "{host.url}"'
    url = URL((await gateway(config)).url)
    reader, writer = await asyncio.open_connection(url.host, url.port)
    writer.write(sent)
    assert await asyncio.wait_for(reader.read(), 20) == b""
    writer.close()


async def test_a_body_that_is_arriving_when_the_gateway_stops_is_answered(gateway, scripted):
    client = await gateway(pool("vllm", [await scripted()]))
    url = URL(client.url)
    reader, writer = await asyncio.open_connection(url.host, url.port)
    writer.write(f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{{".encode())
    while not held_bytes():
        await asyncio.sleep(0.01)
    stopping = asyncio.create_task(client.stop())
    await asyncio.sleep(0.2)
    writer.write(b"}")
    assert await reader.readline() == b"HTTP/1.1 200 OK\r\n"
    await stopping
    writer.close()
