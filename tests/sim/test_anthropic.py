"""The rules of Messages that depend on the request's JSON."""

import pytest

from tests.sim.client import MESSAGES, assistant, block, message, user, words
from warmlane.sim import presets

MARK = {"cache_control": {"type": "ephemeral"}}
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
TOOL = {"name": "look", "description": words(2000), "input_schema": {"type": "object", "title": "t"}}
THINKS = {"thinking": {"type": "enabled", "budget_tokens": 1024}}


def result(*content, **fields):
    return {"type": "tool_result", "tool_use_id": "t", "content": list(content), **fields}


@pytest.fixture
async def claude(start):
    return await start(presets.anthropic())


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (message(user(*[block(1, ttl="5m")] * 5)), "maximum of 4"),
        (message(user(*[block(1, ttl="5m")] * 4, block(1)), **MARK), "Found 5"),
        (message(user(block(1, ttl="1h")), tools=[TOOL | MARK]), "must not come after"),
        (message(user("hi"), system=[block(1, ttl="5m")], **HOUR), "must not come after"),
        (message(user(result(block(1, ttl="5m")), block(1, ttl="1h"))), "must not come after"),
        (message(user(block(1, ttl="1h")), **MARK), "another ttl"),
        (message(user(block(0, ttl="5m"))), "empty text"),
        (
            message(assistant({"type": "thinking", "thinking": "", "signature": "s"} | MARK)),
            "thinking.cache_control",
        ),
        (message(user("hi") | MARK), "messages.0.cache_control"),
        (message(user(block(1, ttl="30m"))), "'5m' or '1h'"),
        (message(user(block(1) | {"cache_control": {"type": "default"}})), "ephemeral"),
        (message(user(block(1) | {"prompt_cache_breakpoint": {"mode": "explicit"}})), "Extra inputs"),
        (message(user("hi"), prompt_cache_key="k"), "Extra inputs"),
        (message(user("hi"), {"role": "system", "content": "note"}), "Unexpected role"),
        (message(user("hi"), max_tokens=0, stream=True), "stream"),
        (message(user("hi"), max_tokens=0, **THINKS), "thinking"),
        (message(user("hi"), max_tokens=0, output_config={"format": {"type": "json_schema"}}), "format"),
        (message(user("hi"), max_tokens=0, tools=[TOOL], tool_choice={"type": "any"}), "tool_choice"),
        (message(user(" "), max_tokens=0), "non-whitespace"),
    ],
)
async def test_refusals(claude, body, complaint):
    got = await claude.post(MESSAGES, body)
    assert (got.status, got.json["type"], got.error["type"]) == (400, "error", "invalid_request_error")
    assert complaint in got.error["message"]


async def test_prewarm(claude):
    system = [block(2000, ttl="5m")]
    got = await claude.post(
        MESSAGES, message(user("."), system=system, max_tokens=0, thinking={"type": "adaptive"})
    )
    assert (got.json["content"], got.json["stop_reason"], got.json["usage"]["output_tokens"]) == (
        [],
        "max_tokens",
        0,
    )
    assert await claude.use(MESSAGES, message(user("a question"), system=system)) == (2000, 0)


async def test_automatic_mode_skips_empty_text_and_a_string_is_one_block(claude):
    assert await claude.use(MESSAGES, message(user(block(2000), block(0)), **MARK)) == (0, 2000)
    assert await claude.use(MESSAGES, message(user(words(2000)), **MARK)) == (2000, 0)


@pytest.mark.parametrize(("merges", "read"), [(True, 2000), (False, 0)])
async def test_a_run_of_tool_blocks_is_one_position(claude, merges, read):
    claude.site.merges_tool_runs = merges
    await claude.use(MESSAGES, message(user(words(2000)), **MARK))
    calls = assistant(*[{"type": "tool_use", "id": "t", "name": "look", "input": {}}] * 30)
    body = message(user(words(2000)), calls, user(*[result(block(1))] * 30), **MARK)
    assert (await claude.use(MESSAGES, body))[0] == read


BASE = message(user(block(2000, "m", "5m")), system=[block(2000, "s", "5m")], tools=[TOOL | MARK])
CITED = {"type": "document", "source": {"type": "text", "data": "x"}, "citations": {"enabled": True}}


@pytest.mark.parametrize(
    ("change", "sections_kept"),
    [
        ({"model": "other"}, 0),
        ({"tools": [TOOL | {"input_schema": {"title": "t", "type": "object"}} | MARK]}, 0),
        ({"system": [block(2000, "x", "5m")]}, 1),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}, TOOL | MARK]}, 1),
        ({"messages": [*BASE["messages"], user(CITED)]}, 1),
        ({"speed": "fast"}, 1),
        ({"tool_choice": {"type": "none"}}, 2),
        ({"messages": [*BASE["messages"], user(IMAGE)]}, 2),
        (THINKS, 2),
        ({"output_config": {"effort": "low"}}, 2),
        ({"messages": [user(block(2000, "x", "5m"))]}, 2),
        ({"temperature": 0.1, "max_tokens": 5}, 3),
        ({"system": [{"type": "text", "text": "x-anthropic-billing-header: 1"}, *BASE["system"]]}, 3),
    ],
)
async def test_what_a_change_loses(claude, change, sections_kept):
    await claude.use(MESSAGES, BASE)
    assert (await claude.use(MESSAGES, BASE | change))[0] // 2000 == sections_kept


async def test_on_some_models_thinking_loses_everything(claude):
    claude.site.thinking_splits_all = True
    await claude.use(MESSAGES, BASE)
    assert (await claude.use(MESSAGES, BASE | THINKS))[0] == 0


async def test_an_appended_system_message_keeps_the_cache(start):
    claude = await start(presets.anthropic("claude-opus-4-8"))
    _, written = await claude.use(MESSAGES, BASE)
    noted = BASE | {"messages": [*BASE["messages"], {"role": "system", "content": "note"}]}
    assert await claude.use(MESSAGES, noted) == (written, 0)


@pytest.mark.parametrize(("model", "kept"), [("claude-sonnet-4-6", True), ("claude-sonnet-4-5", False)])
async def test_a_plain_turn_after_thinking(start, model, kept):
    claude, turns = await start(presets.anthropic(model)), [user(words(2000))]
    thought = (await claude.post(MESSAGES, message(*turns, **THINKS, **MARK))).json["content"]
    turns += [assistant(*thought), user(result(block(500)))]
    await claude.use(MESSAGES, message(*turns, **THINKS, **MARK))
    read, _ = await claude.use(MESSAGES, message(*turns, assistant("ok"), user("next"), **THINKS, **MARK))
    assert read > 2500 if kept else read == 2000


async def test_only_the_issuer_accepts_a_signature(claude, start):
    thought = (await claude.post(MESSAGES, message(user("hi"), **THINKS))).json["content"]
    body = message(user("hi"), assistant(*thought), user("more"), **THINKS)
    await claude.use(MESSAGES, body)
    assert "signature" in await claude.refusal(MESSAGES, body, headers={"x-api-key": "another account"})
    assert "signature" in await (await start(presets.anthropic())).refusal(MESSAGES, body)


async def test_the_split_by_lifetime_comes_only_at_the_start_of_a_stream(claude):
    start, *_, delta, _ = (
        await claude.post(MESSAGES, message(user(block(2000, ttl="1h")), stream=True))
    ).events
    assert start["message"]["usage"]["cache_creation"]["ephemeral_1h_input_tokens"] == 2000
    assert ("cache_creation" in delta["usage"], delta["usage"]["cache_creation_input_tokens"]) == (
        False,
        2000,
    )


async def test_diagnostics(claude):
    first = (await claude.post(MESSAGES, BASE)).json["id"]

    async def reason(previous=first, **change):
        got = await claude.post(MESSAGES, BASE | change | {"diagnostics": {"previous_message_id": previous}})
        return (got.json["diagnostics"] or {}).get("cache_miss_reason")

    assert await reason() is None
    assert await reason("msg_other") == {"type": "previous_message_not_found"}
    assert await reason(system="new") == {"type": "system_changed", "cache_missed_input_tokens": 4000}
    assert await reason(messages=[user("new")]) == {
        "type": "messages_changed",
        "cache_missed_input_tokens": 2000,
    }
    assert [(await reason(**c))["type"] for c in ({"tools": []}, {"model": "x"})] == [
        "tools_changed",
        "model_changed",
    ]


async def test_vertex_wants_a_version_and_no_model(start):
    client = await start(presets.vertex_claude())
    path = "/v1/projects/p/locations/l/publishers/anthropic/models/m:rawPredict"
    assert "anthropic_version" in await client.refusal(path, BASE)
    assert "model" in await client.refusal(path, BASE | {"anthropic_version": "vertex-2023-10-16"})
