import asyncio

import pytest

from tests.support.gateway import CHAT, chat, pool, words
from warmlane.ledger import Selection, read_report
from warmlane.sim import presets
from warmlane.state import keepalive

pytestmark = pytest.mark.usefixtures("backends")

CLAUDE = "claude-sonnet-4-6"


@pytest.fixture
def kept(gateway, serve, clock):
    async def start(
        budget=10, provider="anthropic", make=presets.anthropic, model=CLAUDE, path="/v1/messages"
    ):
        host = make(model, clock=clock)
        # Short lifetimes only, so that pings are the one way across a pause.
        toml = f"[caching]\nkeep_alive_usd_per_day = {budget}\nmax_lifetime_s = 0\n" + pool(
            provider, await serve(host)
        )
        client = host.client = await gateway(toml, clock)

        async def ask(turn, name="a", **fields):
            body = chat(words(10_000, seed=name), *["more"] * (2 * turn), model=model, **fields)
            body = (
                {"input": body.pop("messages")} | body if "responses" in path else body | {"max_tokens": 5000}
            )
            assert (await client.post(body, path)).status == 200

        async def pause(seconds):
            for _ in range(seconds // 5):
                clock.advance(5)
                await client.services.pings.send_due()
                await asyncio.gather(*client.services.pings.in_flight)

        host.ask, host.pause = ask, pause
        return host

    return start


async def pings_of(host):
    return [row for row in await host.client.rows() if row["kind"] == "ping"]


@pytest.mark.parametrize(
    ("setup", "fields", "ping"),
    [
        ({}, {"stream": True}, {"max_tokens": 0, "stream": False}),
        (
            {},
            {"tools": [{"name": "f", "input_schema": {}}], "tool_choice": {"type": "any"}},
            {"max_tokens": 1},
        ),
        (
            {
                "provider": "openai",
                "make": presets.openai_new,
                "model": "gpt-5.6-sol",
                "path": "/v1/responses",
            },
            {"stream": True},
            {"prompt_cache_options": {"prewarm": True}},
        ),
        (
            {"provider": "openai", "make": presets.openai_old, "model": "gpt-5", "path": CHAT},
            {"stream": True},
            {"max_tokens": 1},
        ),
    ],
)
async def test_the_cheapest_legal_ping_carries_an_entry_across_a_pause(kept, setup, fields, ping):
    host = await kept(**setup)
    for turn in range(6):
        await host.ask(turn, **fields)
        await host.pause(2400 if setup else 420)
    await host.ask(6, **fields)
    assert host.calls[-1].usage.read > 9000
    assert ping.items() <= host.calls[-2].json.items()
    assert {call.status for call in host.calls} == {200}
    await host.client.rows()
    totals = read_report(host.client.services.ledger.location, Selection()).totals
    assert totals.cost_usd == pytest.approx(host.totals().cost_usd, rel=0.01)
    assert (totals.requests, totals.keep_alive_usd > 0) == (7, True)


async def test_pings_end_and_conversations_that_never_return_get_none(kept):
    host = await kept()
    for name in range(25):
        await host.ask(0, name)
        await host.pause(600)
    assert len(await pings_of(host)) < 5
    assert host.client.services.pings.schedule.size_bytes == 0


async def test_a_conversation_that_comes_back_in_time_is_not_pinged(kept):
    host = await kept()
    for turn in range(10):
        await host.ask(turn)
        await host.pause(100)
    assert await pings_of(host) == []


@pytest.mark.parametrize(
    ("budget", "fields"), [(0, {}), (10, {"thinking": {"type": "enabled", "budget_tokens": 1024}})]
)
async def test_no_ping_without_a_budget_or_with_a_fixed_thinking_budget(kept, budget, fields):
    host = await kept(budget)
    for turn in range(4):
        await host.ask(turn, **fields)
        await host.pause(420)
    assert len(host.calls) == 4


async def test_a_ping_that_writes_is_the_last(kept):
    host = await kept()
    for turn in range(6):
        await host.ask(turn)
        await host.pause(900)
    await host.ask(6)
    before = len(await pings_of(host))
    host.flush()
    await host.pause(3000)
    assert len(await pings_of(host)) == before + 1


async def test_the_budget_holds_when_many_pings_fall_due_together_and_all_write(kept):
    host = await kept(budget=0.2)
    for turn in range(3):
        await asyncio.gather(*(host.ask(turn, name) for name in range(20)))
        host.flush()
        await host.pause(420)
    assert 0 < sum(row["computed_nano_usd"] for row in await pings_of(host)) / 1e9 <= 0.2


async def test_memory_is_bounded(kept, monkeypatch):
    monkeypatch.setattr(keepalive, "MAX_BYTES", 200_000)
    host = await kept()
    for name in range(12):
        for turn in range(2):
            await host.ask(turn, name)
    assert 0 < host.client.services.pings.schedule.size_bytes <= 200_000
