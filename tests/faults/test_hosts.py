import asyncio
import gzip

import aiohttp
import pytest

from benchmarks.soak.hosts import AFTER_FIRST_BYTE, BEFORE_FIRST_BYTE, completion, whole
from tests.support.gateway import USAGE, answer, chat, pool, stream
from tests.support.processes import HOST
from warmlane.gateway import exchange


async def results(client):
    return [row["result"] for row in await client.rows()]


@pytest.mark.parametrize("fault", BEFORE_FIRST_BYTE)
async def test_a_fault_before_the_first_byte_is_hidden(rig, fault, monkeypatch):
    monkeypatch.setattr(exchange, "ERROR_BODY_S", 0.1)
    users, client, _ = await rig(timeout_s=1 if fault in ("stall", "stall_after_headers") else 60)
    entry = await users.ask(0, faults=[fault] * 2)
    assert (entry.outcome, entry.visits[0].host, entry.visits[-1].host) == ("ok", 0, 1)
    assert [result == "ok" for result in await results(client)] == [bool(v.usage) for v in entry.visits]


@pytest.mark.parametrize("fault", AFTER_FIRST_BYTE)
async def test_a_broken_stream_is_broken_for_the_client_and_marked(rig, fault):
    users, client, _ = await rig(timeout_s=1 if "stall" in fault else 60)
    assert (await users.ask(0, faults=[fault])).outcome == "cut"
    assert await results(client) == ["cut"]


@pytest.mark.parametrize("late", [False, True])
async def test_a_reply_that_nobody_asked_for_reaches_nobody(rig, late):
    users, _, fleet = await rig()
    history = [{"role": "user", "content": "a" * 9000}, {"role": "assistant", "content": "b"}]
    await users.ask(0, messages=history, faults=[] if late else ["answer_twice"])
    if late:
        [idle] = fleet[0].connections
        idle.write(whole(completion(b"nonce-0-")))
        await asyncio.sleep(0.1)
    entry = await users.ask(0, messages=history)
    assert (entry.outcome, entry.visits[0].host) == ("ok", 0)


async def test_junk_reaches_the_client_if_there_is_nothing_better(gateway, scripted):
    client = await gateway(pool("vllm", [await scripted(answer(b"<html>"))]))
    reply = await client.post(chat())
    assert (reply.status, reply.body) == (200, b"<html>")
    assert [(row["result"], row["error"]) for row in await client.rows()] == [("error", "garbled")]


@pytest.mark.parametrize(("path", "status"), [("/v1/chat/completions", 200), ("/v1/files", 504)])
async def test_a_host_that_does_not_read_a_large_body_times_out(gateway, scripted, stack, path, status):
    def never_read(reader, writer):
        stack.callback(writer.transport.abort)

    deaf = await asyncio.start_server(never_read, HOST, 0)
    stack.callback(deaf.close)
    hosts = [f"http://{HOST}:{deaf.sockets[0].getsockname()[1]}", await scripted()]
    client = await gateway("[server]\ntimeout_s = 2\n" + pool("vllm", hosts))
    reply = await client.post(chat(padding="a" * 2**24), path, {"Content-Type": "text/plain"})
    assert reply.status == status


async def test_a_reply_that_expands_without_end_passes_unread(gateway, scripted):
    bomb = gzip.compress(b'{"usage":{"prompt_tokens":5}' + b" " * 2**24 + b"}")
    events = gzip.compress(b" " * 2**24)
    coded = {"Content-Encoding": "gzip"}
    host = await scripted(answer(bomb, headers=coded), stream(b"", events, headers=coded))
    client = await gateway(pool("vllm", [host]))
    assert (await client.post(chat())).body == bomb
    with pytest.raises(aiohttp.ClientError):  # we would have to pass this one on decompressed
        await client.session.post(
            client.url + "/v1/chat/completions", json=chat(stream=True), raise_for_status=True
        )
    assert [row["input_tokens"] for row in await client.rows()] == [None, None]


@pytest.mark.parametrize(("in_flight_mb", "tokens"), [(512, 10), (4, None)])
async def test_a_whole_reply_is_held_for_its_usage_only_while_there_is_room(
    gateway, scripted, in_flight_mb, tokens
):
    body = {"text": "a" * 2**23, "usage": USAGE}
    client = await gateway(f"[server]\n{in_flight_mb=}\n" + pool("vllm", [await scripted(answer(body))]))
    assert (await client.post(chat())).json == body
    assert [(row["result"], row["input_tokens"]) for row in await client.rows()] == [("ok", tokens)]
