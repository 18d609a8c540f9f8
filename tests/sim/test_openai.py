"""The rules of OpenAI, and of the hosts that borrow its formats."""

import pytest

from tests.sim.client import CHAT, MESSAGES, RESPONSES, assistant, block, chat, message, user, words
from warmlane.sim import presets

POINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
LONG = chat(user(words(2049)))
TOOLS = [{"type": "function", "function": {"name": name}} for name in "ab"]


def respond(content=LONG["messages"], **fields):
    return {"model": "m", "input": content, **fields}


def options(**fields):
    return {"prompt_cache_options": fields}


@pytest.fixture
async def gpt(start):
    return await start(presets.openai_new())


@pytest.mark.parametrize(
    ("preset", "path", "body", "complaint"),
    [
        (presets.openai_new, CHAT, LONG | {"prompt_cache_key": "k" * 65}, "too long"),
        (presets.openai_old, RESPONSES, respond(prompt_cache_key="k" * 65), "too long"),
        (presets.openai_new, CHAT, LONG | options(ttl="12h"), "12h"),
        (presets.openai_new, CHAT, LONG | options(prewarm=True), "prewarm"),
        (presets.openai_new, CHAT, LONG | options(mode="off"), "mode"),
        (presets.openai_new, CHAT, LONG | options() | {"prompt_cache_retention": "24h"}, "not both"),
        (presets.openai_new, CHAT, LONG | {"tools": [TOOLS[0] | POINT]}, "tools[0]"),
        (presets.openai_new, CHAT, chat(user("hi") | POINT), "messages[0]"),
        (presets.openai_new, CHAT, chat(user(block(1, ttl="5m"))), "cache_control"),
        (presets.openai_new, CHAT, LONG | {"cache_salt": "s"}, "cache_salt"),
        (presets.openai_new, CHAT, LONG | {"session_id": "s"}, "session_id"),
        (presets.openai_new, CHAT, LONG | {"stream_options": {"include_usage": True}}, "stream_options"),
        (presets.openai_new, RESPONSES, respond(instructions=[block(1) | POINT]), "instructions"),
        (
            presets.openai_new,
            RESPONSES,
            respond([assistant({"type": "output_text", "text": "x"} | POINT)]),
            "Unknown",
        ),
        (presets.openai_new, RESPONSES, respond(previous_response_id="r", conversation="c"), "exclusive"),
        (presets.openai_old, CHAT, chat(user(block(1) | POINT)), "prompt_cache_breakpoint"),
        (presets.openai_old, CHAT, LONG | options(mode="implicit"), "prompt_cache_options"),
        (presets.openai_old, CHAT, LONG | {"max_completion_tokens": 0}, ">= 1"),
        (presets.openai_old, RESPONSES, respond(max_output_tokens=15), ">= 16"),
        (
            lambda: presets.openai_old("gpt-5.5"),
            CHAT,
            LONG | {"prompt_cache_retention": "in_memory"},
            "in_memory",
        ),
        (presets.qwen, CHAT, chat(user(block(1, ttl="1h"))), "'5m'"),
        (presets.qwen, CHAT, chat(user(*[block(1, ttl="5m")] * 5)), "maximum of 4"),
        (presets.qwen, CHAT, chat(user(block(1) | POINT)), "prompt_cache_breakpoint"),
        (presets.moonshot, CHAT, LONG | options(mode="explicit"), "mode"),
        (presets.moonshot, CHAT, LONG | options(ttl="30m"), "'5m' or '1h'"),
        (presets.deepseek, CHAT, chat(user(block(1, ttl="5m"))), "cache_control"),
    ],
)
async def test_refusals(start, preset, path, body, complaint):
    got = await (await start(preset())).post(path, body)
    assert (got.status, got.error["type"]) == (400, "invalid_request_error")
    assert complaint in got.error["message"]


async def test_a_document_and_a_question_in_one_message_need_a_breakpoint(gpt):
    plain = [await gpt.use(CHAT, chat(user(block(2000), block(10, q)))) for q in "xy"]
    marked = [await gpt.use(CHAT, chat(user(block(2000) | POINT, block(10, q)))) for q in "vw"]
    assert (plain, marked) == ([(0, 2010)] * 2, [(0, 2010), (2000, 10)])


async def test_explicit_mode_with_no_breakpoint_turns_caching_off(gpt):
    await gpt.use(CHAT, LONG)
    assert await gpt.use(CHAT, LONG | options(mode="explicit")) == (0, 0)


@pytest.mark.parametrize(
    ("role", "turns", "read"), [("user", 20, 2000), ("user", 21, 0), ("developer", 30, 2000)]
)
async def test_implicit_look_up(gpt, role, turns, read):
    opening = {"role": role, "content": words(2000)}
    await gpt.use(CHAT, chat(opening))
    assert (await gpt.use(CHAT, chat(opening, *[assistant("a"), user("q")] * turns)))[0] == read


async def test_the_implicit_breakpoint_ends_the_newest_eligible_message(gpt):
    results = [{"role": "tool", "tool_call_id": "c", "content": words(10)}] * 2
    assert await gpt.use(CHAT, chat(user(words(2000)), *results, assistant(words(500)))) == (0, 2020)


async def test_prewarm_for_twelve_hours(gpt, clock):
    reply = (await gpt.post(RESPONSES, respond(**options(ttl="12h", prewarm=True)))).json
    split = reply["usage"]["input_tokens_details"]["cache_write_tokens_details"]
    assert (reply["status"], reply["output"]) == ("completed", [])
    assert split == {"ttl_30m_tokens": 0, "ttl_12h_tokens": 2049}
    assert gpt.site.calls[0].cost_usd == pytest.approx(2049 * 2.5 * 5 / 1e6)
    clock.advance(11 * 3600)
    assert await gpt.use(RESPONSES, respond()) == (2049, 0)


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({"model": "other"}, False),
        ({"tools": TOOLS[::-1]}, False),
        ({"parallel_tool_calls": False}, False),
        ({"response_format": {"type": "json_object"}}, False),
        ({"reasoning_effort": "high"}, False),
        ({"verbosity": "low"}, False),
        ({"service_tier": "flex"}, False),
        ({"prompt_cache_key": "k"}, False),
        ({"tool_choice": "none", "temperature": 0}, True),
    ],
)
async def test_settings_that_split_the_cache(gpt, change, kept):
    await gpt.use(CHAT, LONG | {"tools": TOOLS})
    assert bool((await gpt.use(CHAT, LONG | {"tools": TOOLS} | change))[0]) == kept


@pytest.mark.parametrize(("retention", "read"), [("in_memory", 0), ("24h", 2048), (None, 2048)])
async def test_older_models_keep_by_retention_and_do_not_split_by_key(start, clock, retention, read):
    client = await start(presets.openai_old())
    await client.use(CHAT, LONG | {"prompt_cache_retention": retention})
    clock.advance(1200)
    assert (await client.use(CHAT, LONG | {"prompt_cache_key": "k"}))[0] == read


async def test_azure_paths(start):
    client = await start(presets.azure(api_key="k"))
    await client.use("/openai/v1/chat/completions", LONG, headers={"api-key": "k"})
    assert (await client.use("/openai/deployments/d/chat/completions", LONG, headers={"api-key": "k"}))[
        0
    ] == 2048


async def test_state_stays_with_its_issuer(gpt, start):
    other = await start(presets.openai_new())
    first = (await gpt.post(RESPONSES, respond(instructions=words(100), reasoning={"effort": "low"}))).json
    chained = respond("more", previous_response_id=first["id"])
    replayed = respond([user("hi"), *first["output"], user("more")])
    usage = (await gpt.post(RESPONSES, chained)).json["usage"]
    assert usage["input_tokens"] == first["usage"]["total_tokens"] - 100 + 1
    await gpt.use(RESPONSES, replayed)
    assert (await other.post(RESPONSES, chained)).error["code"] == "previous_response_not_found"
    assert (await other.post(RESPONSES, replayed)).error["code"] == "invalid_encrypted_content"
    unstored = (await gpt.post(RESPONSES, respond(store=False))).json["id"]
    await gpt.refusal(RESPONSES, respond(previous_response_id=unstored))


async def test_diagnostics(gpt):
    first = (await gpt.post(RESPONSES, respond())).json["id"]

    async def verdict(compared=first, **change):
        got = await gpt.post(RESPONSES, respond(**options(comparison_response_id=compared)) | change)
        return got.json["prompt_cache_diagnostics"]

    assert await verdict() == {"type": "cache_hit"}
    assert await verdict("resp_other") == {"type": "comparison_response_not_found"}
    assert await verdict(input="new") == {
        "type": "cache_miss",
        "reason": "input_changed",
        "cache_missed_tokens": 2049,
    }
    assert (await verdict(prompt_cache_key="k"))["reason"] == "prompt_cache_key_changed"


async def test_deepseek_units_end_at_the_input_and_at_the_output(start, clock):
    client, system = (
        await start(presets.deepseek(reply=words(256, "r"))),
        {"role": "system", "content": words(2050)},
    )

    async def read(*messages, **fields):
        clock.advance(5)
        return (await client.use(CHAT, chat(system, *messages, **fields)))[0]

    assert [await read(user(question)) for question in "bcd"] == [0, 0, 2048]
    assert await read(user("b"), assistant(words(256, "r")), user("more")) == 2304
    assert await read(user("b"), user_id="someone") == 0


async def test_qwen_uses_one_cache_or_the_other(start):
    client, marked = await start(presets.qwen()), chat(user(block(2049, ttl="5m")))
    await client.use(CHAT, LONG)
    details = (await client.post(CHAT, marked)).json["usage"]["prompt_tokens_details"]
    assert details == {"cached_tokens": 0, "cache_creation_input_tokens": 2049}
    assert [await client.use(CHAT, body) for body in (marked, LONG)] == [(2049, 0), (2048, 0)]
    session = {"x-dashscope-session-cache": "enable"}
    assert await client.use(RESPONSES, respond(words(1500, "b")), headers=session) == (0, 1500)


async def test_moonshot_lifetime_option(start, clock):
    client = await start(presets.moonshot())
    got = await client.post(CHAT, LONG | options(mode="implicit", ttl="1h"))
    assert got.json["usage"]["prompt_tokens_details"]["cache_write_tokens"] == 2048
    clock.advance(3000)
    assert await client.use(CHAT, LONG) == (2048, 0)


async def test_moonshot_messages_write_only_for_a_top_level_marker(start):
    client, body = await start(presets.moonshot()), message(user(block(2049, ttl="5m")))
    top = body | {"cache_control": {"type": "ephemeral"}}
    assert [await client.use(MESSAGES, each) for each in (body, top, body)] == [(0, 0), (0, 2048), (2048, 0)]
