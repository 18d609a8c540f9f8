"""Markers, lifetimes and holds, before hosts that enforce the providers' rules."""

import asyncio
import json

import pytest

from tests.support.gateway import CHAT, chat, pool, words
from warmlane.ledger import Selection, read_report
from warmlane.sim import presets

CLAUDE, MESSAGES = "claude-sonnet-4-6", "/v1/messages"
DOCUMENT = words(8000)
VERTEX = f"/v1/projects/p/locations/global/publishers/anthropic/models/{CLAUDE}:rawPredict"
HOSTS = {
    "anthropic": (presets.anthropic, CLAUDE, MESSAGES),
    "vertex": (presets.vertex_claude, CLAUDE, VERTEX),
    "openai": (presets.openai_new, "gpt-5.6-sol", CHAT),
    "alibaba": (presets.qwen, "qwen3-max", CHAT),
    "moonshot": (presets.moonshot, "kimi-k3", CHAT),
}


def blocks(*texts):
    return [{"type": "text", "text": text} for text in texts]


def turns(count, name="a", size=8000, step=100):
    return [words(size, seed=name), *(words(step, seed=f"{name}{index}") for index in range(2 * count))]


@pytest.fixture
def before(gateway, serve, clock):
    async def start(provider="anthropic", extra="", **fields):
        make, model, path = HOSTS[provider]
        host = make(model, clock=clock, reply="ok", **fields)
        toml = extra + pool(provider, await serve(host))
        client = await gateway(toml, clock)

        async def ask(*contents, wait_s=5, headers=None, **more):
            body = chat(*contents, model=model, max_tokens=50) | more
            if provider == "vertex":
                body["anthropic_version"] = body.pop("model")
            reply = await host.client.post(body, path, headers)
            assert reply.status == 200
            clock.advance(wait_s)

        host.client, host.ask, host.toml = client, ask, toml
        return host

    return start


def share_of_no_caching(host):
    totals = host.totals()
    return totals.cost_usd / totals.no_cache_usd


def ttls(call):
    return [
        marker
        for marker in ("5m", "1h", "12h")
        if f'"ttl":"{marker}"'.encode() in call.body.replace(b" ", b"")
    ]


@pytest.mark.parametrize("provider", ["anthropic", "vertex", "openai", "alibaba"])
async def test_twenty_questions_on_a_document_cost_a_quarter(before, provider):
    host = await before(provider)
    for number in range(20):
        await host.ask(blocks(DOCUMENT, f"Question {number}?"))
    assert share_of_no_caching(host) <= 0.2
    assert len(host.calls) == 20


async def test_the_first_conversation_hits_from_its_second_turn_past_any_look_back(before):
    host = await before()
    await host.ask(DOCUMENT)
    await host.ask(DOCUMENT, "reply", blocks(*(f"result {number}" for number in range(45))))
    assert host.calls[1].usage.read == host.calls[0].usage.input


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
@pytest.mark.parametrize("own_system", [False, True])
@pytest.mark.parametrize("gap_s", [0, 30])
async def test_requests_that_never_repeat_stop_being_written(before, provider, own_system, gap_s):
    host = await before(provider)
    for number in range(200):
        system = {"system": words(500, seed=-number - 1)} if own_system and provider == "anthropic" else {}
        await host.ask(words(2000, seed=number), wait_s=gap_s, **system)
    assert share_of_no_caching(host) <= 1.02


async def test_a_shared_system_prompt_is_written_and_one_off_tails_are_not(before):
    host = await before()
    for number in range(60):
        await host.ask(words(2000, seed=number), system=DOCUMENT)
    assert all(call.usage.read >= 8000 for call in host.calls[1:])
    assert not any(call.usage.written for call in host.calls[30:])


async def test_pauses_that_are_seen_buy_the_hour_even_after_a_restart(before, gateway, clock):
    host = await before()
    for count in range(6):
        await host.ask(*turns(count))
    assert not any(map(ttls, host.calls))
    for count in range(6, 14):
        await host.ask(*turns(count), wait_s=600)
    assert all(call.usage.read for call in host.calls[-4:])
    await host.client.stop()
    host.client = await gateway(host.toml, clock)
    for count in range(3):
        await host.ask(*turns(count, "b"), wait_s=600)
    assert host.calls[-1].usage.read
    rows = await host.client.rows()
    assert sum(row["computed_nano_usd"] for row in rows) / 1e9 == pytest.approx(host.totals().cost_usd)


@pytest.mark.parametrize(("marker", "lengthened"), [({}, True), ({"ttl": "5m"}, False)])
async def test_the_clients_markers_are_lengthened_together_unless_it_chose(before, marker, lengthened):
    host, control = await before(), {"cache_control": {"type": "ephemeral"} | marker}
    for count in range(10):
        *history, last = turns(count)
        await host.ask(
            *history, [blocks(last)[0] | control], system=[blocks(DOCUMENT)[0] | control], wait_s=600
        )
    sent = host.calls[-1].json
    kept = [sent["system"][0]["cache_control"], sent["messages"][-1]["content"][0]["cache_control"]]
    assert [each.get("ttl") for each in kept] == ["1h" if lengthened else "5m"] * 2
    assert len(host.calls) == 10


@pytest.mark.parametrize(("extra", "expected"), [("", []), ("[caching]\nmax_lifetime_s = 43200\n", ["12h"])])
async def test_retention_beyond_an_hour_is_opt_in(gateway, serve, clock, extra, expected):
    host = presets.openai_new(clock=clock)
    client = await gateway(extra + pool("openai", await serve(host)), clock)
    for count in range(10):
        await client.post({"model": "gpt-5.6-sol", "input": chat(*turns(count))["messages"]}, "/v1/responses")
        clock.advance(4000)
    assert ttls(host.calls[-1]) == expected
    assert bool(host.calls[-1].usage.read) == bool(expected)


async def test_moonshot_is_asked_for_the_hour_where_pauses_are_long(before):
    host = await before("moonshot")
    for count in range(10):
        await host.ask(*turns(count), wait_s=900)
    assert host.calls[-1].json["prompt_cache_options"] == {"mode": "implicit", "ttl": "1h"}
    assert host.calls[-1].usage.read


@pytest.mark.parametrize(("length", "explicit"), [(2, False), (40, True)])
async def test_qwens_mode_follows_how_often_a_write_is_read(before, length, explicit):
    host = await before("alibaba")
    for name in range(80 // length):
        for count in range(length):
            await host.ask(*turns(count, name, size=4000, step=10))
    assert (b"cache_control" in host.calls[-1].body) == explicit
    assert host.calls[-1].usage.read


@pytest.mark.parametrize(
    ("provider", "extra", "headers", "fields"),
    [
        ("anthropic", "[server]\nwatch = true\n", {}, {}),
        ("anthropic", "[caching]\nmarkers = false\n", {}, {}),
        ("anthropic", "", {"Authorization": "Bearer sk-ant-oat01-x"}, {}),
        ("openai", "", {}, {"prompt_cache_options": {"mode": "explicit"}}),
    ],
)
async def test_watching_subscriptions_and_opt_outs_get_no_edit(before, provider, extra, headers, fields):
    host = await before(provider, extra)
    await host.ask(blocks(DOCUMENT, "Question?"), headers=headers, **fields)
    body = chat(blocks(DOCUMENT, "Question?"), model=HOSTS[provider][1], max_tokens=50) | fields
    assert host.calls[0].body == json.dumps(body).encode()


async def test_a_host_that_refuses_markers_gets_none_for_an_hour(before):
    host = await before(markers=None, options=())
    for count in range(3):
        await host.ask(*turns(count))
    assert [call.status for call in host.calls] == [400, 200, 200, 200]


@pytest.mark.parametrize(("marked", "ours"), [(False, True), (True, False)])
async def test_the_ledger_says_whose_saving_it_is(before, marked, ours):
    host = await before()
    for count in range(6):
        await host.ask(*turns(count), **({"cache_control": {"type": "ephemeral"}} if marked else {}))
    await host.client.rows()
    totals, truth = read_report(host.client.services.ledger.location, Selection()).totals, host.totals()
    assert totals.net_savings_usd == pytest.approx(truth.no_cache_usd - truth.cost_usd)
    assert totals.warmlane_savings_usd == pytest.approx(totals.net_savings_usd * ours, abs=1e-4)


async def fan_out(host, count=20, **fields):
    questions = (blocks(DOCUMENT, f"Question {number}?") for number in range(count))
    await asyncio.gather(*(host.ask(question, wait_s=0, **fields) for question in questions))


@pytest.mark.parametrize("learnt_not_to_write", [False, True])
async def test_twenty_parallel_requests_write_once_or_twice(before, learnt_not_to_write):
    host = await before()
    for number in range(40 * learnt_not_to_write):
        await host.ask(blocks(words(8000, seed=number + 1), "Question?"))
    host.base_s, host.calls = 1, []
    await fan_out(host, stream=True)
    assert sum(call.usage.written > 0 for call in host.calls) <= 2
    assert sum(call.usage.read > 0 for call in host.calls) >= 18


async def test_followers_go_at_once_when_the_first_fails(before, monkeypatch):
    monkeypatch.setattr("warmlane.gateway.holds.MAX_HOLD_S", 600)
    host = await before()
    host.fail("stall")
    first = asyncio.create_task(fan_out(host, 1, stream=True))
    while not host.calls:
        await asyncio.sleep(0.01)
    rest = asyncio.create_task(fan_out(host, 5, stream=True))
    await asyncio.sleep(0.2)
    assert len(host.calls) == 1
    first.cancel()
    await asyncio.wait_for(rest, 30)
    assert len(host.calls) == 6


@pytest.mark.parametrize(("fields", "hold_s"), [({"stream": True}, 0.6), ({"max_tokens": 4000}, 5)])
async def test_nothing_waits_for_an_entry_that_comes_too_late(before, monkeypatch, fields, hold_s):
    """The first case waits out the limit. In the second, a whole reply is expected to take longer."""
    monkeypatch.setattr("warmlane.gateway.holds.MAX_HOLD_S", hold_s)
    host = await before()
    host.fail("stall")
    first = asyncio.create_task(fan_out(host, 1, **fields))
    while not host.calls:
        await asyncio.sleep(0.01)
    await asyncio.wait_for(fan_out(host, 3, **fields), 4)
    first.cancel()
    assert len(host.calls) == 4


async def test_a_null_marker_is_no_marker(gateway, scripted):
    client = await gateway(pool("anthropic", [host := await scripted()]))
    block = {"type": "text", "text": words(5000), "cache_control": None}
    body = {"model": "claude-sonnet-4-6", "max_tokens": 5, "messages": [{"role": "user", "content": [block]}]}
    await client.post(body, "/v1/messages")
    assert host.seen[0].body.count(b"cache_control") == 1
    assert host.seen[0].json["messages"][0]["content"][0]["cache_control"]["type"] == "ephemeral"
