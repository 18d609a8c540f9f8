"""What one gateway has seen, all of them act on."""

import asyncio
import time
from collections import Counter

import pytest

from tests.support.gateway import answer, chat, pool, stream, until, words
from warmlane.cluster import members
from warmlane.cluster.link import Link
from warmlane.core.engine_status import EngineStatus
from warmlane.gateway import holds
from warmlane.sim import presets
from warmlane.state.alerts import Alert

CLAUDE, MESSAGES = "claude-sonnet-4-6", "/v1/messages"
SYSTEM = words(1500, "system")


def turn(session, number, **fields):
    texts = [words(600, f"{session} {each}") for each in range(2 * number + 1)]
    return chat(*texts, system=SYSTEM, **fields)


def hit_rate(hosts):
    usages = [call.usage for host in hosts for call in host.calls if call.usage]
    return sum(usage.read for usage in usages) / sum(usage.input for usage in usages)


async def test_three_gateways_hit_as_often_as_one(cluster, gateway, serve, tmp_path):
    async def play(client, session):
        return {(await client.post(turn(session, number))).upstream for number in range(6)}

    rates = []
    for together in (False, True):
        toml = pool("vllm", await serve(*(hosts := [presets.vllm() for _ in range(4)])))
        client = await (
            cluster(toml) if together else gateway(toml, state=None, ledger=str(tmp_path / "one"))
        )
        homes = await asyncio.gather(*(play(client, session) for session in range(16)))
        rates.append(hit_rate(hosts))
    assert rates[1] >= 0.97 * rates[0] > 0.7
    assert len(set.union(*homes)) == 4


async def test_a_later_turn_asks_once_and_a_known_one_not_at_all(cluster, scripted, monkeypatch):
    first, second = clients = await cluster(pool("vllm", [await scripted() for _ in range(4)]), count=2)
    asked, catch_up = [], Link.catch_up
    monkeypatch.setattr(Link, "catch_up", lambda link: asked.append(link) or catch_up(link))
    await first.post(turn("a", 0))
    await clients.in_step()
    await second.post(turn("a", 1))
    assert not asked
    await second.post(turn("b", 3))
    assert len(asked) == 1


async def test_markers_follow_a_conversation_across_gateways(cluster, serve, clock):
    host = presets.anthropic(clock=clock)
    clients = await cluster(pool("anthropic", await serve(host)), clock)
    for number in range(6):
        # Each turn adds more blocks than the host looks back, so a marker must stand where the last one did.
        body = chat(*[words(100, each) for each in range(30 * number + 21)], model=CLAUDE, max_tokens=9)
        await clients[number % 3].post(body, MESSAGES)
        await clients.in_step()
        clock.advance(20)
    for before, after in zip(host.calls, host.calls[1:], strict=False):
        assert after.usage.read >= 0.95 * before.usage.input


async def test_a_miss_is_explained_against_another_gateways_request(cluster, serve, clock):
    clients = await cluster(pool("anthropic", await serve(presets.anthropic(clock=clock))), clock, count=2)
    ids = []
    for number, pause_s in enumerate((10, 10, 7200, 0)):
        body = turn("a", number + 1, model=CLAUDE, max_tokens=9)
        body["system"] = body["messages"].pop(0)["content"]
        ids.append((await clients[number % 2].post(body, MESSAGES)).headers["x-warmlane-request-id"])
        await clients.in_step()
        clock.advance(pause_s)
    await clients[0].rows()
    rows = {row["request_id"]: row for row in await clients[1].rows()}
    assert [rows[each]["cause"] for each in ids] == ["first_seen", None, None, "expired"]
    assert rows[ids[3]]["ancestor_id"] == ids[2]


async def test_load_is_shared_and_goes_with_a_gateway_that_dies(cluster, scripted, monkeypatch):
    end = asyncio.Event()
    hosts = [await scripted() for _ in range(2)]
    for host in hosts:
        host.script = [stream(b"data: {}\n\n", end)]
    first, second = await cluster(pool("vllm", hosts), count=2)
    loads = second.services.dispatcher.loads
    waiting = asyncio.create_task(first.post(chat(words(9000, 1), stream=True)))
    await until(lambda: sum(load.in_flight for load in loads.values()))
    [busy] = [name for name, load in loads.items() if load.in_flight]
    assert b'in_flight{upstream="%s"} 0' % busy.encode() in (await second.send("GET", "/metrics")).body
    for host in hosts:
        host.script = []
    assert (await second.post(chat(words(9000, 2)))).upstream != busy

    monkeypatch.setattr(members, "GONE_S", 0.3)
    await first.services.link.close()
    await until(lambda: not loads[busy].in_flight)
    end.set()
    await waiting


@pytest.mark.parametrize(("status", "shared"), [(429, True), (401, False)])
async def test_a_hosts_trouble_is_shared_but_not_a_gateways_own(cluster, scripted, status, shared):
    host = await scripted(*[answer({}, status, {"Retry-After": "600"})] * 3)
    first, second = clients = await cluster(pool("openai-compatible", [host]), count=2)
    await first.post(chat())
    await clients.in_step()
    target = second.services.routes.everyone.pool("m", "chat", None).targets[0]
    rests = second.services.dispatcher.health.rests(target, 0, second.services.clock())
    assert (max(rests) > second.services.clock()) == shared


async def test_a_gateway_that_joins_knows_what_is_warm_and_who_owns_what(
    cluster, gateway, scripted, tmp_path, monkeypatch
):
    for tenant in "AB":
        monkeypatch.setenv(tenant, tenant.lower() * 20)
    hosts = [await scripted() for _ in range(4)]
    toml = pool("vllm", hosts) + '[tenants.a]\nkey_env = "A"\n[tenants.b]\nkey_env = "B"\n'
    a, b = ({"Authorization": f"Bearer {tenant * 20}"} for tenant in "ab")
    first = await gateway(toml, ledger=str(tmp_path / "first.db"))
    homes = [(await first.post(turn(session, 0), headers=a)).upstream for session in range(8)]
    for host in hosts:
        host.usual = answer({"id": "resp_1"})
    owner = (await first.post({"model": "m", "input": "hi"}, "/v1/responses", a)).upstream
    await first.stop()

    late = await gateway(toml, ledger=str(tmp_path / "late.db"))
    assert [(await late.post(turn(session, 1), headers=a)).upstream for session in range(8)] == homes
    assert max(Counter(homes).values()) < 4
    follow = {"model": "m", "input": "more", "previous_response_id": "resp_1"}
    assert (await late.post(follow, "/v1/responses", b)).status == 404
    assert (await late.post(follow, "/v1/responses", a)).upstream == owner
    assert len({seen.json["cache_salt"] for host in hosts for seen in host.seen}) == 1


async def test_tenants_salts_agree_whatever_the_ledgers(cluster, gateway, scripted, tmp_path, monkeypatch):
    monkeypatch.setenv("A", "key")
    toml = pool("vllm", [host := await scripted()]) + '[tenants.a]\nkey_env = "A"\n'
    for client in await gateway(toml, ledger=str(tmp_path / "own.db")), await gateway(toml):
        await client.post(chat(), headers={"Authorization": "Bearer key"})
    assert host.seen[0].json["cache_salt"] == host.seen[1].json["cache_salt"]


async def test_repairs_agree(cluster, serve):
    host = presets.anthropic()
    clients = await cluster('[caching]\nrepairs = ["tool_order"]\n' + pool("anthropic", await serve(host)))
    for client, order in zip(clients, ("cab", "abc", "bca"), strict=True):
        tools = [{"name": name, "input_schema": {}} for name in order]
        await client.post(chat(model=CLAUDE, max_tokens=9, tools=tools), MESSAGES)
        await clients.in_step()
    assert {"".join(tool["name"] for tool in call.json["tools"]) for call in host.calls} == {"cab"}


async def test_no_text_or_key_reaches_the_shared_state(cluster, serve):
    clients = await cluster(pool("openai-compatible", await serve(presets.vllm())), count=2)
    await clients.post(chat("the launch code " * 300), headers={"Authorization": "Bearer sk-private"})
    await clients.in_step()
    log = clients[0].services.link.log
    said = b"".join(batch for _, batch in await log.read((0, 0))) + (await log.get("snapshot") or b"")
    assert b"Began" in said
    assert b"launch" not in said and b"sk-private" not in said and b"simulated" not in said


async def test_an_alert_that_all_see_is_posted_once(cluster, scripted):
    webhook = await scripted()
    clients = await cluster(f'[alerts]\nwebhook_url = "{webhook.url}"')
    alert = Alert("host_not_delivering", "m at a", "No discount.")
    await asyncio.gather(*(each.services.alerts.update([alert], time.time()) for each in clients))
    assert len(webhook.seen) == 1


async def test_two_gateways_do_not_seat_two_conversations_in_one_slot(cluster, scripted):
    host = await scripted()
    clients = await cluster(pool("llamacpp", [host]), count=2)
    for client in clients:
        [upstream] = client.services.routes.upstreams
        client.services.dispatcher.replicas.polled(upstream.name, EngineStatus(slots=4), time.time())
    for number, (session, client) in enumerate(zip("abba", clients * 2, strict=True)):
        await client.post(turn(session, number // 2))
        await clients.in_step()
    assert [seen.json["id_slot"] for seen in host.seen] == [0, 1, 1, 0]


async def test_parallel_requests_at_several_gateways_write_a_cold_prefix_once(cluster, serve, monkeypatch):
    monkeypatch.setattr(holds, "CATCH_UP_S", 2)  # a busy machine must not decide the test
    host = presets.anthropic(base_s=0.2)
    clients = await cluster(pool("anthropic", await serve(host)))
    system = [{"type": "text", "text": words(8000), "cache_control": {"type": "ephemeral"}}]
    bodies = [
        chat(f"Question {number}?", model=CLAUDE, max_tokens=9) | {"system": system} for number in range(12)
    ]
    await asyncio.gather(*(clients[number % 3].post(body, MESSAGES) for number, body in enumerate(bodies)))
    assert sorted(call.usage.read > 7000 for call in host.calls) == [False] + [True] * 11
