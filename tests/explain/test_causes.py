"""Cases in which the obvious cause is the wrong one."""

import pytest

from tests.support.gateway import chat, words
from warmlane.core.contract import Contract
from warmlane.core.fixes import fix_for
from warmlane.core.miss import Change, Kinship, Sighting, explain
from warmlane.core.money import Rates
from warmlane.core.usage import Usage
from warmlane.sim import Endpoint, Prices, Router, presets

CLAUDE, MESSAGES = "claude-sonnet-4-6", "/v1/messages"
SYSTEM, MARKER = words(6000, "system"), {"cache_control": {"type": "ephemeral", "ttl": "5m"}}
TOOLS = [{"type": "function", "function": {"name": f"t{n}", "description": words(300, n)}} for n in range(4)]
WATCH = "server.watch = true\n"


def marked(*turns, at=-1):
    """Each turn is a list of texts, and the marker goes on the last block of turn `at`."""
    blocks = [[{"type": "text", "text": text} for text in turn] for turn in turns]
    blocks[at][-1] |= MARKER
    system = [{"type": "text", "text": SYSTEM} | MARKER]
    return chat(*blocks, model=CLAUDE, max_tokens=9) | {"system": system}


def told(row):
    return row["cause"], row["change"], row["location"]


async def test_claude_codes_compact_is_one_compaction_and_nothing_else(before):
    """The shape of a real session: the reminders outlive the summary, so the prompt hardly shrinks."""
    send = await before("anthropic", presets.anthropic(), extra=WATCH, path=MESSAGES)
    reminders, instruction = [words(500, 1), words(1600, 2)], words(700, "summarise")
    history = [[*reminders, "Hello"], ["Hi"], [words(300, 3)], ["Done"]]
    await send(marked(*history[:3]))
    await send(marked(*history, [instruction + "A"], at=-2))
    assert (await send(marked(*history, [instruction + "B"], at=-2)))["cause"] is None
    summary = [["This session is being continued from a previous conversation."], ["Hi"], [*reminders, "Go"]]
    assert told(await send(marked(*summary))) == ("history_changed", "compaction", "messages[0].content[0]")
    following = await send(marked(*summary, ["Done"], ["More"]), after_s=400)
    assert following["cause"] == "expired"


@pytest.mark.parametrize(("pause_s", "change"), [(900, None), (4000, "long_pause")])
async def test_the_longer_lifetime_is_advised_only_where_it_would_have_lasted(before, pause_s, change):
    send = await before("anthropic", presets.anthropic(), path=MESSAGES)
    await send(marked(["Hello"]))
    row = await send(marked(["Hello"], ["Hi"], ["More"]), after_s=pause_s)
    assert told(row) == ("expired", change, None)
    assert ("1h" in fix_for(row["cause"], row["change"])) == (pause_s < 3600)


async def test_a_system_prompt_lapses_while_a_conversation_on_it_goes_on(before):
    send, turns = await before("anthropic", presets.anthropic(), path=MESSAGES), [words(3000)]
    for turn in range(4):
        body = chat(*turns, model=CLAUDE, max_tokens=9) | {"system": SYSTEM}
        await send(body, after_s=150)
        turns += ["ok", words(200, turn)]
    row = await send(body | {"messages": [{"role": "user", "content": "Another"}]})
    assert (row["cache_read_tokens"], row["cause"]) == (0, "expired")


async def test_instructions_that_take_no_breakpoint_are_named(before):
    send = await before("openai", presets.openai_new(), path="/v1/responses")
    for question in ("One?", "Two?"):
        row = await send({"model": "gpt-5.6", "instructions": SYSTEM, "input": question})
    assert told(row) == ("no_marker", "unmarkable_instructions", "instructions")


async def test_a_side_request_may_have_other_settings_but_a_next_turn_may_not(before):
    send = await before("openai", presets.openai_old())
    agent = {"system": SYSTEM, "model": "gpt-5", "tools": TOOLS}
    await send(chat("Fix it", **agent))
    assert (await send(chat("Give this a title", reasoning_effort="low", **agent)))["cause"] == "first_seen"
    row = await send(chat("Fix it", "Done", "More", reasoning_effort="high", **agent))
    assert told(row) == ("settings_changed", "reasoning_effort", "reasoning_effort")


async def test_questions_on_one_document_are_blamed_for_a_change_of_model(before):
    send = await before("openai", presets.openai_old())
    await send(chat("One?", system=SYSTEM, model="gpt-5"))
    assert told(await send(chat("Two?", system=SYSTEM, model="gpt-5.1"))) == (
        "settings_changed",
        "model",
        "model",
    )


async def test_a_value_of_another_length_is_found_in_a_system_prompt(before):
    send = await before("openai", presets.openai_old())
    for left in (9, 12345):
        row = await send(chat(f"Question {left}", system=f"Credits: {left}.\n{SYSTEM}", model="gpt-5"))
    assert told(row) == ("system_changed", "counter", "messages[0].content")
    assert (row["char_offset"], row["lost_tokens"]) == (9, pytest.approx(6000, abs=200))


async def test_a_conversation_that_was_spread_loses_nothing_and_one_that_failed_over_does(before):
    hosts = presets.reseller(), presets.reseller()
    send = await before("openai-compatible", *hosts)
    rows = [await send(chat(words(9000, name), system=words(1500))) for name in range(6)]
    assert {told(row) for row in rows[1:]} == {("first_seen", "spread", None), (None, None, None)}
    assert not any(row["lost_tokens"] for row in rows)
    max(hosts, key=lambda host: host.calls[-1].at).fail(503)
    row = await send(chat(words(9000, 5), "ok", "More", system=words(1500)))
    assert told(row) == ("rerouted", "failover", None)


async def test_a_change_of_model_is_no_spread_though_it_moves_the_conversation(before):
    send = await before("openai-compatible", presets.reseller(), presets.reseller())
    for name in range(4):
        await send(chat(words(9000, name), system=words(1500), model="b"))
    for name in range(4, 8):
        await send(chat(words(9000, name), system=words(1500), model="a"))
        row = await send(chat(words(9000, name), "ok", "More", system=words(1500), model="b"))
        assert told(row) == ("settings_changed", "model", "model")


async def test_a_hit_that_is_rounded_down_to_an_unknown_block_is_full(before):
    send = await before("openai-compatible", presets.reseller(block=256))
    await send(chat(words(2800)))
    row = await send(chat(words(2800), "ok", "More"))
    assert (row["cache_read_tokens"], row["cause"]) == (2560, None)


async def test_a_routers_cheap_host_does_not_pass_for_a_hit(gateway, serve, clock):
    cheap = presets.reseller(prices=Prices(0.2, 1), hit_share=0, clock=clock)
    (url,) = await serve(Router(models={"a/b": [Endpoint(cheap, "cheap", "Cheap")]}, clock=clock))
    prices = "prices = { input = 1, cache_read = 0.1, output = 1 }"
    client = await gateway(f'{WATCH}[upstreams.r]\nprovider = "openrouter"\nurl = "{url}"\n{prices}', clock)
    for _ in range(2):
        await client.post(chat(SYSTEM, model="a/b"), "/api/v1/chat/completions")
        clock.advance(5)
    assert [row["cause"] for row in await client.rows()] == ["first_seen", "upstream_missed"]


def sighting(at, usage):
    rates = Rates(input=1, output=1, cache_read=0.1, cache_write=1, cache_write_long=1)
    fields = {"id": "", "upstream": "", "contract": Contract(), "rates": rates, "lifetime_s": 300}
    return Sighting(started_at=at, readable_at=at, usage=usage, **fields)


def test_a_hit_that_only_the_charge_shows_is_a_hit():
    kin = Kinship(ancestor=sighting(0, Usage(9000, 0)), reusable=9000, intact=9000)
    assert explain(sighting(5, Usage(9000, 0, 0, 0, stated_usd=0.0009)), kin) is None


@pytest.mark.parametrize(
    ("gap_s", "kind", "reusable", "cause"),
    [
        (5, None, 9000, "history_changed"),
        (400, None, 9000, "expired"),
        (400, "compaction", 9500, "history_changed"),
    ],
)
def test_by_counts_alone_a_lapse_outweighs_a_change_but_not_a_new_summary(gap_s, kind, reusable, cause):
    change = Change(cause="history_changed", kind=kind)
    kin = Kinship(ancestor=sighting(0, Usage(9000, 0)), reusable=reusable, intact=None, change=change)
    assert explain(sighting(gap_s, Usage(9500, 0, 0, 0)), kin).cause == cause
