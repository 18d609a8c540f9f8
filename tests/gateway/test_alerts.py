import logging

import pytest

from tests.support.gateway import answer, chat, pool, words
from warmlane.sim import presets

SYSTEM = words(3000)


@pytest.fixture
def watched(gateway, serve, scripted, clock):
    async def start(provider, host, extra=""):
        hook, host.clock = await scripted(), clock
        toml = f'alerts.webhook_url = "{hook.url}/hook"\n' + pool(provider, await serve(host), extra)
        client = await gateway(toml, clock)

        async def firing(bodies=(), path="/v1/chat/completions"):
            for body in bodies:
                assert (await client.post(body, path)).status == 200
                clock.advance(5)
            await client.rows()
            await client.services.raise_alerts()
            page = (await client.send("GET", "/metrics")).body.decode()
            return [line.split('"')[1] for line in page.splitlines() if line.startswith("warmlane_alert{")]

        return firing, hook

    return start


def stamped(minutes, model="gpt-5"):
    return [chat("Why?", system=f"It is 10:{minute:02}. {SYSTEM}", model=model) for minute in minutes]


async def test_a_drop_after_a_change_is_told_once_everywhere_and_then_resolved(watched, clock, caplog):
    caplog.set_level(logging.INFO, "warmlane")
    firing, hook = await watched("openai", presets.openai_old())
    assert await firing(stamped([0] * 30)) == []
    assert await firing(stamped(range(1, 13))) == await firing() == ["hit_rate_drop"]
    (told,) = (each.json for each in hook.seen)
    assert (told["kind"], told["state"], told["subject"]) == ("hit_rate_drop", "firing", "gpt-5")
    assert "system_changed at messages[0].content. A clock time" in told["message"]

    await firing(stamped([12] * 20))
    clock.advance(301)
    assert await firing() == []
    assert [each.json["state"] for each in hook.seen] == ["firing", "resolved"]
    assert [each.levelname for each in caplog.records if "hit_rate_drop" in each.message] == [
        "WARNING",
        "INFO",
    ]


async def test_new_prompts_are_no_drop(watched):
    firing, _ = await watched("openai", presets.openai_old())
    fresh = [chat(words(3000, seed), model="gpt-5") for seed in range(1, 15)]
    assert await firing(stamped([0] * 30) + fresh) == []


@pytest.mark.parametrize(("prompts", "alerts"), [(12, ["explicit_cache_unused"]), (2, [])])
async def test_writes_that_nothing_reads(watched, prompts, alerts):
    firing, _ = await watched("anthropic", presets.anthropic())
    fields = {"model": "claude-sonnet-4-6", "max_tokens": 9, "cache_control": {"type": "ephemeral"}}
    bodies = [chat(words(2000, number % prompts), **fields) for number in range(12)]
    assert await firing(bodies, "/v1/messages") == alerts


async def test_a_host_that_stops_discounting_and_a_webhook_that_fails(watched, caplog):
    host, prices = presets.reseller(), "prices = { input = 1, cache_read = 0.1, output = 3 }"
    firing, hook = await watched("openai-compatible", host, prices)
    hook.usual = answer({}, 500)
    assert await firing(stamped([0] * 6, "<!channel>")) == []
    host.discounts = False
    assert await firing(stamped([0] * 30, "<!channel>")) == ["host_not_delivering"]
    assert "&lt;!channel&gt;" in hook.seen[0].json["text"]
    assert "the alert webhook answered 500" in caplog.text


async def test_a_rental_that_goes_unused(watched, clock):
    firing, _ = await watched("gemini", presets.gemini())
    rental = {
        "model": "models/gemini-2.5-flash",
        "ttl": "43200s",
        "contents": [{"parts": [{"text": SYSTEM}]}],
    }
    assert await firing([rental], "/v1beta/cachedContents") == []
    clock.advance(7200)
    assert await firing() == ["idle_rental"]
