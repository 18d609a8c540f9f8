import asyncio
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from benchmarks.soak.bodies import MB, hostile
from tests.support.gateway import CHAT, answer, chat, pool, stream, words
from warmlane.gateway.memory import held_bytes
from warmlane.wire import document

BODIES = hostile(mb=12, bomb_mb=20)


def limited(mb, host):
    return f"[server]\nin_flight_mb = {mb}\n" + pool("vllm", [host])


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


@pytest.mark.parametrize("name", BODIES)
async def test_a_hostile_body_is_refused_and_leaves_nothing_held(gateway, scripted, name):
    client = await gateway(limited(512, host := await scripted()))
    body, coding = BODIES[name]()
    reply = await client.post(body, headers={"Content-Encoding": coding})
    assert reply.status == (413 if name.endswith(("bomb", "oversized")) else 400)
    assert (host.seen, held_bytes()) == ([], 0)


@pytest.mark.parametrize("path", [CHAT, "/v1/embeddings"])
async def test_a_refusal_for_complexity_names_the_limit(gateway, scripted, path):
    client = await gateway(limited(512, await scripted()))
    reply = await client.post({"input": [0] * 2**20}, path)
    assert "over 1,048,576 values" in reply.json["error"]["message"]


async def test_no_depth_of_nesting_is_a_fault_of_ours(gateway, scripted):
    client = await gateway(limited(512, await scripted()))
    for depth in range(920, 1000):
        content = b'[{"x":' + b"[" * depth + b"]" * depth + b"}]"
        reply = await client.post(b'{"messages":[{"role":"user","content":%b}]}' % content)
        assert reply.status in (200, 400)


async def test_large_honest_bodies_pass(gateway, scripted):
    client = await gateway(limited(512, host := await scripted()))
    table = json.dumps(chat('1,"[2]",\\{3},' * 400_000)).encode()
    text = gzip.compress(json.dumps(chat(words(3_000_000))).encode(), 1)
    await client.post(table)
    await client.post(text, headers={"Content-Encoding": "gzip"})
    assert [seen.body for seen in host.seen] == [table, text]


def marks(value):
    parts = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if parts is None else max(1, len(parts)) + sum(map(marks, parts))


TEXT = st.text('a\\",[{', max_size=6)
VALUES = st.lists(TEXT | st.dictionaries(TEXT, st.lists(TEXT, max_size=2), max_size=2), max_size=4)


@given(VALUES, st.integers(1, 9))
def test_values_are_counted_exactly_wherever_the_slices_fall(value, slice_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(document, "SLICE_BYTES", slice_bytes)
        for spare in (0, -1):
            patch.setattr(document, "MAX_VALUES", marks([value]) + spare)
            assert document._has_too_many_values(json.dumps([value]).encode()) == bool(spare)


async def test_large_requests_are_turned_away_when_full_while_small_ones_go_on(gateway, scripted):
    host = await scripted(stream(done := asyncio.Event(), b"data: [DONE]\n\n"))
    client = await gateway(limited(8, host))
    large = chat("a" * 2 * MB)
    first = asyncio.create_task(client.post(large))
    await until(lambda: host.seen)
    for body, headers in (
        (large, {}),
        (gzip.compress(json.dumps(large).encode()), {"Content-Encoding": "gzip"}),
    ):
        busy = await client.post(body, headers=headers)
        assert (busy.status, busy.headers["Retry-After"]) == (503, "1")
    assert (await client.post(chat())).status == 200
    done.set()
    assert [(await first).status, (await client.post(large)).status] == [200, 200]
    assert "in_flight_mb" in (await client.post(chat("a" * 4 * MB))).json["error"]["message"]
    assert held_bytes() == 0


async def test_an_uploader_holds_only_what_it_has_sent(gateway, scripted):
    client = await gateway(limited(8, await scripted(answer({}))))
    url = URL(client.url)
    _, writer = await asyncio.open_connection(url.host, url.port)
    writer.write(f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {2 * MB}\r\n\r\n12345".encode())
    await until(held_bytes)
    assert held_bytes() == 10
    assert (await client.post(chat("a" * 2 * MB))).status == 200
    writer.close()
    await until(lambda: not held_bytes())
