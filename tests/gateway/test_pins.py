"""State that lives on one upstream is a hard pin."""

import json

import pytest

from tests.support.gateway import CHAT, answer, chat, pool, stream, words

pytestmark = pytest.mark.usefixtures("backends")

RESPONSES, MESSAGES, GEMINI = "/v1/responses", "/v1/messages", "/v1beta/models/m:generateContent"


def event(data):
    return stream(b"data: " + json.dumps(data).encode() + b"\n\n")


def turn(role, *blocks, key="content"):
    return {"role": role, key: list(blocks)}


CASES = {
    "previous response": (RESPONSES, answer({"id": "resp_1"}), RESPONSES, {"previous_response_id": "resp_1"}),
    "streamed response": (
        RESPONSES,
        event({"type": "response.created", "response": {"id": "resp_1"}}),
        RESPONSES,
        {"previous_response_id": "resp_1"},
    ),
    "stored item": (
        RESPONSES,
        answer({"id": "resp_1", "output": [{"id": "rs_1"}]}),
        RESPONSES,
        {"input": [{"type": "item_reference", "id": "rs_1"}]},
    ),
    "conversation": (
        "/v1/conversations",
        answer({"id": "conv_1"}),
        RESPONSES,
        {"conversation": {"id": "conv_1"}},
    ),
    "encrypted reasoning": (
        RESPONSES,
        event({"item": {"type": "reasoning", "encrypted_content": "gAAA"}}),
        RESPONSES,
        {"input": [{"type": "reasoning", "encrypted_content": "gAAA"}]},
    ),
    "thinking signature": (
        MESSAGES,
        event({"delta": {"type": "signature_delta", "signature": "Eq/+="}}),
        MESSAGES,
        {"messages": [turn("assistant", {"type": "thinking", "thinking": "", "signature": "Eq/+="})]},
    ),
    "redacted thinking": (
        MESSAGES,
        answer({"content": [{"type": "redacted_thinking", "data": "Em"}]}),
        MESSAGES,
        {"messages": [turn("assistant", {"type": "redacted_thinking", "data": "Em"})]},
    ),
    "thought signature in the other alphabet": (
        GEMINI,
        answer(b'{"candidates":[{"content":{"parts":[{"thoughtSignature":"Cp/+\\u003d"}]}}]}'),
        GEMINI,
        {"contents": [turn("model", {"text": "x", "thoughtSignature": "Cp_-="}, key="parts")]},
    ),
    "cache name": (
        "/v1beta/cachedContents",
        answer({"name": "cachedContents/c1"}),
        GEMINI,
        {"cachedContent": "cachedContents/c1"},
    ),
    "file": (
        "/v1/files",
        answer({"id": "file-1"}),
        CHAT,
        {"messages": [turn("user", {"type": "file", "file": {"file_id": "file-1"}})]},
    ),
    "file in a relayed body": (
        "/v1/files",
        answer({"id": "file-1"}),
        "/v1/batches",
        {"input_file_id": "file-1"},
    ),
    "id in a relayed path": (RESPONSES, answer({"id": "resp_1"}), "/v1/responses/resp_1/cancel", {}),
}


@pytest.mark.parametrize(("path", "reply", "later_path", "later"), CASES.values(), ids=CASES)
async def test_a_pin_outlives_warmth_and_a_restart_and_never_fails_over(
    gateway, scripted, clock, path, reply, later_path, later
):
    owner, other = await scripted(reply), await scripted()
    client = await gateway(pool("openai-compatible", [owner, other]), clock)
    await client.post({"model": "m"}, path)
    await client.stop()
    clock.now += 30 * 86_400
    client = await gateway(pool("openai-compatible", [other, owner]), clock)
    assert (await client.post({"model": "m", **later}, later_path)).status == 200
    await owner.stop()
    assert (await client.post({"model": "m", **later}, later_path)).status == 502
    assert (len(owner.seen), len(other.seen)) == (2, 0)


async def test_an_unknown_owner_is_searched_for_and_then_remembered(gateway, scripted):
    hosts = [await scripted(answer({}, 400)), await scripted(answer({}, 404)), await scripted()]
    client = await gateway(pool("vllm", hosts))
    for text in "ab":
        reply = await client.post({"model": "m", "input": text, "previous_response_id": "resp_x"}, RESPONSES)
        assert reply.status == 200
    assert [len(host.seen) for host in hosts] == [1, 1, 2]


async def test_when_nobody_owns_it_the_client_gets_an_upstreams_error(gateway, scripted):
    hosts = [await scripted(answer(b"no such response", 400)) for _ in range(2)]
    reply = await (await gateway(pool("vllm", hosts))).post({"previous_response_id": "resp_x"}, RESPONSES)
    assert (reply.status, reply.body) == (400, b"no such response")


async def test_upstreams_of_one_account_stand_in_for_each_other(gateway, scripted):
    hosts = [await scripted(answer({"id": "resp_1"})), await scripted(), await scripted()]
    client = await gateway(pool("vllm", hosts[:2], 'account = "shared"') + pool("sglang", hosts[2:]))
    await client.post(chat(), RESPONSES)
    await hosts[0].stop()
    assert (await client.post(chat(previous_response_id="resp_1"), RESPONSES)).status == 200
    assert [len(host.seen) for host in hosts] == [1, 1, 0]


async def test_geminis_dummy_signature_pins_nothing(gateway, scripted):
    hosts = [await scripted(), await scripted()]
    client = await gateway(pool("gemini", hosts))
    for seed in range(6):
        parts = [{"text": words(500, seed), "thoughtSignature": "skip_thought_signature_validator"}]
        await client.post(
            {"contents": [{"role": "model", "parts": parts}]}, "/v1beta/models/m:generateContent"
        )
    assert all(host.seen for host in hosts)
