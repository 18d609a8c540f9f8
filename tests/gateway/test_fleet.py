import asyncio
import json
import os
import signal
import socket
import time
from urllib.request import Request, urlopen

import pytest

from tests.engines.test_kv_events import Publisher, removed, stored
from tests.support import processes
from tests.support.gateway import CHAT, answer, chat, pool, words
from warmlane import config
from warmlane.core.errors import InputError
from warmlane.gateway import server
from warmlane.state import fleet

CAPACITY = 10_000


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.005)


def engine(host, pages):
    """Answers polls from `pages`, and prompts only while its gate is open."""
    host.gate, host.prompts = asyncio.Event(), []
    host.gate.set()

    async def handler(request):
        if request.method == "GET":
            return await answer(pages.get(request.path, b""), 200 if request.path in pages else 404)(request)
        host.prompts.append(host.seen[-1].json)
        await host.gate.wait()
        return await answer({})(request)

    host.usual = handler
    return host


def vllm_pages(started=1):
    size = f'vllm:cache_config_info{{block_size="10",num_gpu_blocks="{CAPACITY // 10}"}} 1\n'
    return {"/metrics": f"{size}process_start_time_seconds {started}\n".encode()}


@pytest.fixture
def full(gateway, scripted):
    """One replica, whose cache a running request fills."""

    async def start(routing="", extra="", clock=time.time):
        host = engine(await scripted(), vllm_pages())
        client = await gateway(f"[routing]\npoll_s = 0.02\n{routing}\n" + pool("vllm", [host]) + extra, clock)
        replicas = client.services.dispatcher.replicas.by_name
        await until(lambda: any(each.shadow.capacity == CAPACITY for each in replicas.values()))
        host.gate.clear()
        client.first = asyncio.create_task(client.post(chat(words(8000))))
        await until(lambda: host.prompts)
        client.fleet = client.services.waiting.fleet
        client.ask = lambda seed, tokens=6000: asyncio.create_task(client.post(chat(words(tokens, seed))))
        return client, host

    return start


async def test_a_cold_session_waits_for_room_and_a_small_request_does_not(full):
    client, host = await full()
    large = client.ask(1)
    await until(lambda: client.fleet.room)
    small = client.ask(2, tokens=20)
    await until(lambda: len(host.prompts) == 2)
    assert b'warmlane_held_requests{place="room"} 1.0' in (await client.send("GET", "/metrics")).body
    host.gate.set()
    assert [reply.status for reply in await asyncio.gather(client.first, large, small)] == [200] * 3
    assert host.prompts[2] == chat(words(6000, 1))
    assert sorted(row["held_s"] > 0 for row in await client.rows()) == [False, False, True]


async def test_a_client_that_leaves_gives_up_its_place(full):
    client, host = await full()
    leaving = client.ask(1)
    await until(lambda: client.fleet.room)
    leaving.cancel()
    await until(lambda: not client.fleet.queued_bytes)
    host.gate.set()
    await client.first
    assert len(host.prompts) == len(await client.rows()) == 1


async def test_at_the_deadline_a_short_line_is_sent_anyway(full):
    client, host = await full("deadline_s = 0.1")
    late = client.ask(1)
    await until(lambda: len(host.prompts) == 2)
    host.gate.set()
    assert (await late).status == (await client.first).status == 200
    assert max(row["held_s"] for row in await client.rows()) >= 0.1


async def test_a_clock_that_is_set_back_does_not_put_off_the_deadline(full):
    offset_s = 0
    client, host = await full("deadline_s = 1", clock=lambda: time.time() + offset_s)
    late = client.ask(1)
    await until(lambda: client.fleet.room)
    offset_s = -3 * 3600
    await until(lambda: len(host.prompts) == 2)
    host.gate.set()
    assert (await late).status == (await client.first).status == 200


async def test_past_the_bound_on_bytes_the_newest_gets_429(full, monkeypatch):
    monkeypatch.setattr(fleet, "MAX_QUEUED_BYTES", 30_000)
    client, host = await full()
    waiting = client.ask(1)
    await until(lambda: client.fleet.room)
    refused = await client.ask(2)
    assert (refused.status, refused.headers["Retry-After"]) == (429, "5")
    assert refused.json["error"]["code"] == "fleet_overloaded"
    host.gate.set()
    assert (await waiting).status == (await client.first).status == 200


async def test_a_paid_host_takes_over_from_a_long_wait(full, scripted):
    paid = await scripted()
    prices = "prices = { input = 1, output = 1 }"
    client, host = await full("spill_after_s = 0.05", pool("openai-compatible", [paid], prices))
    assert (await client.ask(1)).upstream.startswith("openai-compatible")
    host.gate.set()
    await client.first
    assert (await client.rows())[0]["reason"] == "spilled"


async def test_a_batch_that_evicts_no_live_session_is_never_refused(full):
    client, host = await full("deadline_s = 0.1")
    batch = [client.ask(seed) for seed in range(1, 6)]
    await until(lambda: len(host.prompts) == 6)
    host.gate.set()
    assert {reply.status for reply in await asyncio.gather(client.first, *batch)} == {200}


async def test_behind_live_sessions_a_long_line_gets_429_and_keeps_its_place(full):
    client, host = await full("deadline_s = 0.5")
    line = [client.ask(seed) for seed in (1, 2)]
    await until(lambda: len(client.fleet.room) == 2)
    since = {ticket.since for ticket in client.fleet.room}
    await asyncio.sleep(0.1)
    turn = asyncio.create_task(client.post(chat(words(8000), "yes", "go on")))
    refused = (await asyncio.wait(line, return_when=asyncio.FIRST_COMPLETED))[0].pop()
    assert refused.result().status == 429
    await until(lambda: not client.fleet.room)
    again = client.ask(line.index(refused) + 1)
    await until(lambda: client.fleet.room)
    assert client.fleet.room[0].since in since
    host.gate.set()
    assert {reply.status for reply in await asyncio.gather(client.first, turn, again)} == {200}
    await asyncio.gather(*line)


async def test_those_who_wait_use_a_replica_that_joins(full, scripted):
    client, host = await full()
    waiting, new = client.ask(1), await scripted()
    await until(lambda: client.fleet.room)
    await client.gateway.reload(config.parse("[routing]\npoll_s = 0\n" + pool("vllm", [host, new])))
    assert ((await waiting).status, len(new.seen)) == (200, 1)
    host.gate.set()
    await client.first


async def test_a_restart_is_noticed(gateway, scripted):
    host = engine(await scripted(), pages := vllm_pages())
    client = await gateway("[routing]\npoll_s = 0.02\n" + pool("vllm", [host]))
    await client.post(body := chat(words(2000)))
    await client.post(body)
    [replica] = client.services.dispatcher.replicas.by_name.values()
    await until(lambda: replica.status.boot)
    pages |= vllm_pages(started=2)
    await until(lambda: not replica.shadow.used)
    await client.post(body)
    assert [row["predicted_read_tokens"] > 0 for row in await client.rows()] == [False, True, False]


async def test_similar_conversations_keep_their_own_llamacpp_slots(gateway, scripted):
    props = {"total_slots": 2, "default_generation_settings": {"n_ctx": 8192}}
    host = engine(await scripted(), {"/props": props, "/health": {}})
    client = await gateway("[routing]\npoll_s = 0.02\n" + pool("llamacpp", [host]))
    await until(lambda: any(each.seats for each in client.services.dispatcher.replicas.by_name.values()))
    for turns in (["a"], ["b"], ["b", "so", "on"], ["a", "so", "on"]):
        await client.post(chat(*turns, system=words(500)))
    await client.post(chat("c", id_slot=7))
    assert [body["id_slot"] for body in host.prompts] == [0, 1, 1, 0, 7]


async def test_replicas_join_drain_and_leave_on_reload(gateway, scripted):
    old, new = await scripted(), await scripted()
    client, quiet = await gateway(pool("vllm", [old])), "[routing]\npoll_s = 0\n"
    opening = words(500)
    await client.post(chat(opening))
    await client.gateway.reload(config.parse(quiet + pool("vllm", [old, new], f'drain = ["{old.url}"]')))
    await client.post(chat(opening, "yes", "go on"))
    for seed in range(1, 5):
        await client.post(chat(words(500, seed)))
    assert (len(old.seen), len(new.seen)) == (2, 4)
    with pytest.raises(InputError, match="is not one of its URLs"):
        await client.gateway.reload(config.parse(pool("vllm", [old], f'drain = ["{new.url}"]')))
    await client.gateway.reload(config.parse(quiet + pool("vllm", [new])))
    await client.post(chat(opening, "yes", "go on", "yes", "more"))
    assert (len(old.seen), len(new.seen)) == (2, 5)


async def test_replicas_follow_a_dns_name(gateway, monkeypatch):
    addresses = ["127.0.0.2"]
    look_up = socket.getaddrinfo

    def resolve(host, port, *args, **options):
        if host != "fleet.test":
            return look_up(host, port, *args, **options)
        if not addresses:
            raise socket.gaierror
        return [(socket.AF_INET, 0, 0, "", (each, port)) for each in addresses]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    client = await gateway(pool("vllm", ["dns+http://fleet.test:8000"]))
    for now, expected in ((["127.0.0.3", "127.0.0.2"], 2), ([], 2), (["127.0.0.3"], 1)):
        addresses[:] = now
        await server.discover(client.services)
        assert len(client.services.routes.upstreams) == expected
    assert client.services.routes.upstreams[0].origin == "http://127.0.0.3:8000"


async def test_sighup_reloads_the_file_and_a_bad_one_changes_nothing(scripted, tmp_path):
    hosts, path = [await scripted(), await scripted()], tmp_path / "warmlane.toml"

    def ask(url):
        with urlopen(Request(url + CHAT, json.dumps(chat()).encode())) as reply:
            return reply.headers["x-warmlane-upstream"]

    def drive():
        path.write_text(pool("vllm", hosts[:1]))
        with processes.serve("--config", path) as gateway:
            first = ask(gateway.url)
            path.write_text("not toml")
            os.kill(gateway.pid, signal.SIGHUP)
            assert ask(gateway.url) == first
            path.write_text(pool("vllm", hosts[1:]))
            os.kill(gateway.pid, signal.SIGHUP)
            deadline = time.monotonic() + 10
            while (latest := ask(gateway.url)) == first and time.monotonic() < deadline:
                time.sleep(0.01)
            return latest

    assert (await asyncio.to_thread(drive)).endswith(hosts[1].url.removeprefix("http://"))


@pytest.mark.parametrize("shared", [True, False])
async def test_a_shared_tier_keeps_a_moved_conversation_out_of_the_room(gateway, scripted, shared):
    hosts = [engine(await scripted(), vllm_pages()) for _ in range(2)]
    tier = f"shared_cache = {str(shared).lower()}"
    client = await gateway("[routing]\npoll_s = 0.02\n" + pool("vllm", hosts, tier))
    replicas = client.services.dispatcher.replicas.by_name
    await until(lambda: [each.shadow.capacity for each in replicas.values()] == [CAPACITY] * 2)
    await client.post(chat(opening := words(6000)))
    [other] = [host for host in hosts if not host.prompts]
    other.gate.clear()
    filler = asyncio.create_task(client.post(chat(words(8000, 1))))
    await until(lambda: other.prompts)
    [home] = [each for each in client.services.routes.upstreams if each.origin != other.url]
    health = client.services.dispatcher.health
    rests = health.rests
    health.rests = lambda target, *rest: (
        (float("inf"), 0) if target.name == home.name else rests(target, *rest)
    )
    turn, fleet = (
        asyncio.create_task(client.post(chat(opening, "yes", "go on"))),
        client.services.waiting.fleet,
    )
    await until(lambda: fleet.room or len(other.prompts) == 2)
    assert len(fleet.room) == (not shared)
    other.gate.set()
    assert (await filler).status == (await turn).status == 200
    assert len(other.prompts) == 2


async def test_kv_events_tell_the_gateway_of_a_cleared_cache_and_of_its_size(gateway, scripted, stack):
    host, publisher = await scripted(), Publisher(stack, topic_in_replay=True)
    events = f'kv_events."{host.url}".endpoint = "{publisher.live.last_endpoint.decode()}"'
    client = await gateway("[routing]\npoll_s = 0\n" + pool("vllm", [host], events))
    await publisher.live.recv()  # the gateway has subscribed
    await client.post(body := chat(words(2000)))
    await client.post(body)
    [replica] = client.services.dispatcher.replicas.by_name.values()
    await publisher.send(0, {"type": "AllBlocksCleared"})
    await until(lambda: not replica.shadow.used)
    await client.post(body)
    assert [row["predicted_read_tokens"] > 0 for row in await client.rows()] == [False, True, False]
    await publisher.send(1, *(stored(block) for block in range(101)), removed(0))
    await until(lambda: replica.shadow.capacity)
    assert replica.shadow.capacity == 100 * 16


async def test_on_a_quiet_fleet_a_conversation_taken_for_evicted_still_goes_home(gateway, scripted):
    hosts = [engine(await scripted(), vllm_pages()) for _ in range(2)]
    client = await gateway("[routing]\npoll_s = 0.02\n" + pool("vllm", hosts))
    replicas = client.services.dispatcher.replicas.by_name
    await until(lambda: [each.shadow.capacity for each in replicas.values()] == [CAPACITY] * 2)
    home = (await client.post(chat(opening := words(3000)))).upstream
    await until(lambda: not replicas[home].running)
    replicas[home].shadow.start(1, 0.95 * CAPACITY, 0, 0, 0)
    assert (await client.post(chat(opening, "yes", "go on"))).upstream == home
