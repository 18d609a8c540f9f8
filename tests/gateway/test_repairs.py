import pytest

from tests.support.gateway import chat, pool, words
from warmlane.sim import presets

pytestmark = pytest.mark.usefixtures("backends")

CLAUDE, MESSAGES = "claude-sonnet-4-6", "/v1/messages"
MARKER = {"cache_control": {"type": "ephemeral"}}
RULES = words(4000)


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize("repairs", [[], ["split_volatile"]])
async def test_volatile_text_is_cut_off_from_the_stable_part(gateway, serve, repairs, marked):
    host = presets.anthropic()
    client = await gateway(f"[caching]\nrepairs = {repairs}\n" + pool("anthropic", await serve(host)))
    for minute in range(10, 16):
        text = f"{RULES}\nnow=09:{minute}"
        system = [{"type": "text", "text": text, **MARKER}] if marked else text
        await client.post(chat(model=CLAUDE, max_tokens=9) | {"system": system}, MESSAGES)
    assert [call.usage.read > 3900 for call in host.calls[2:]] == [bool(repairs)] * 4
    sent = host.calls[-1].json["system"]
    assert (sent if isinstance(sent, str) else "".join(block["text"] for block in sent)) == text


async def test_tools_go_back_to_their_first_order_and_a_marker_keeps_its_place(gateway, serve):
    host = presets.anthropic()
    client = await gateway('[caching]\nrepairs = ["tool_order"]\n' + pool("anthropic", await serve(host)))
    for order in ("abc", "cab", "ba"):
        tools = [{"name": name, "description": words(600, seed=name), "input_schema": {}} for name in order]
        tools[-1] |= MARKER
        await client.post(chat(model=CLAUDE, max_tokens=9, tools=tools), MESSAGES)
    assert host.calls[1].json["tools"] == host.calls[0].json["tools"]
    assert host.calls[1].usage.read
    assert [tool["name"] for tool in host.calls[2].json["tools"]] == ["b", "a"]


@pytest.mark.parametrize(("model", "dropped"), [("qwen3", True), (CLAUDE, False)])
async def test_the_attribution_line_is_dropped_but_never_for_claude(gateway, scripted, model, dropped):
    host = await scripted()
    client = await gateway('[caching]\nrepairs = ["drop_attribution"]\n' + pool("vllm", [host]))
    system = [{"type": "text", "text": "x-anthropic-billing-header: cch=1;"}, {"type": "text", "text": RULES}]
    await client.post(chat(model=model) | {"system": system}, MESSAGES)
    assert host.seen[0].json["system"] == system[dropped:]


async def test_a_repair_that_is_refused_is_undone(gateway, serve):
    host = presets.vllm()
    client = await gateway('[caching]\nrepairs = ["drop_attribution"]\n' + pool("vllm", await serve(host)))
    host.fail(400)
    body = chat(system=f"x-anthropic-billing-header: cch=1;\n{RULES}")
    assert (await client.post(body)).status == 200
    assert [call.json["messages"][0]["content"] for call in host.calls] == [
        RULES,
        body["messages"][0]["content"],
    ]


async def test_tools_that_would_not_survive_being_moved_stay_as_they_are(gateway, scripted):
    host = await scripted()
    client = await gateway('[caching]\nrepairs = ["tool_order"]\n' + pool("vllm", [host]))
    tools = [{"name": "a", "maximum": float("inf")}, {"name": "b"}]
    for order in (tools, tools[::-1]):
        await client.post(chat(tools=order))
        assert host.seen[-1].json["tools"] == order
