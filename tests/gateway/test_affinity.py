import asyncio
import random
from collections import Counter
from itertools import pairwise

import pytest

from tests.support.gateway import chat, pool, words
from warmlane.sim import Host, presets

SYSTEM = words(2000, seed="system")
MARKER = {"cache_control": {"type": "ephemeral"}}


def as_chat(turns):
    return chat(*turns, system=SYSTEM, model="gpt-5"), "/v1/chat/completions"


def as_messages(turns, marker=MARKER):
    body = chat(*turns, model="claude-sonnet-4-6", max_tokens=50) | {"system": SYSTEM}
    body["messages"][-1]["content"] = [{"type": "text", "text": turns[-1], **marker}]
    return body, "/v1/messages"


def as_responses(turns):
    items = [{**message, "id": f"msg_{random.random()}"} for message in chat(*turns)["messages"]]
    return {"model": "gpt-5", "instructions": SYSTEM, "input": items}, "/v1/responses"


def as_gemini(turns):
    contents = [{"role": ("user", "model")[i % 2], "parts": [{"text": text}]} for i, text in enumerate(turns)]
    body = {"systemInstruction": {"parts": [{"text": SYSTEM}]}, "contents": contents}
    return body, "/v1beta/models/gemini-2.5-flash:generateContent"


def as_completion(turns):
    return {"model": "m", "prompt": "\n".join([SYSTEM, *turns, "Assistant:"])}, "/v1/completions"


def as_chat_with_a_changing_last_message(turns):
    return as_chat([*turns[:-1], turns[-1] + "!" * (len(turns) - 1)])


def turns_of(conversation, count):
    return [words(30, seed=f"{conversation}/{turn}") for turn in range(2 * count + 1)]


@pytest.mark.parametrize("order", ["turn by turn", "one after another", "shuffled", "at once"])
@pytest.mark.parametrize(
    ("provider", "render"),
    [
        ("vllm", as_chat),
        ("vllm", as_completion),
        ("vllm", as_chat_with_a_changing_last_message),
        ("openai-compatible", as_chat),
        ("openai", as_responses),
        ("anthropic", as_messages),
        ("gemini", as_gemini),
    ],
)
async def test_conversations_with_one_system_prompt_stay_put_and_spread(
    gateway, serve, provider, render, order
):
    make = {"anthropic": presets.anthropic, "openai": presets.openai_old}.get(provider, Host)
    hosts = [make(base_s=0.005 * (order == "at once"), noise=0.5) for _ in range(4)]
    client = await gateway(pool(provider, await serve(*hosts)))
    served = [[] for _ in range(16)]

    async def play(conversations):
        for each in conversations:
            reply = await client.post(*render(turns_of(each, len(served[each]))))
            assert reply.status == 200
            served[each].append(reply.upstream)

    schedule = list(range(16)) * 10
    if order == "at once":
        await asyncio.gather(*(play([each] * 10) for each in range(16)))
    elif order == "shuffled":
        await play(random.Random(1).sample(schedule, 160))
    else:
        await play(schedule if order == "turn by turn" else sorted(schedule))
    stayed = sum(a == b for each in served for a, b in pairwise(each))
    assert stayed >= 0.98 * 144
    assert max(Counter(name for each in served for name in each).values()) <= 1.3 * 40


async def test_shared_examples_do_not_pile_everyone_up(gateway, serve):
    hosts = [presets.vllm() for _ in range(4)]
    client = await gateway(pool("vllm", await serve(*hosts)))
    for number in range(40):
        await client.post(chat("example", "answer", f"question {number}", system=SYSTEM))
    assert max(len(host.calls) for host in hosts) <= 13


async def test_questions_follow_their_document(gateway, serve):
    hosts = [presets.vllm() for _ in range(4)]
    client = await gateway(pool("vllm", await serve(*hosts)))
    for number in range(48):
        await client.post(chat(words(12_000, seed=number // 6) + f" Question {number}?"))
    assert sum(call.usage.read < 10_000 for host in hosts for call in host.calls) == 8
    assert [len(host.calls) for host in hosts] == [12] * 4


async def test_load_outweighs_a_warm_prefix_in_the_end(gateway, serve):
    hosts = [presets.vllm(), presets.vllm()]
    client = await gateway(pool("vllm", await serve(*hosts)))
    await client.post(chat("the same prompt"))
    for host in hosts:
        host.base_s = 1
    await asyncio.gather(*(client.post(chat("the same prompt")) for _ in range(90)))
    assert min(len(host.calls) for host in hosts) > 10


@pytest.mark.parametrize(
    ("ttl", "pause_s", "warm"), [("5m", 290, True), ("5m", 310, False), ("1h", 3500, True)]
)
async def test_warmth_lasts_as_long_as_the_hosts_cache(gateway, serve, clock, ttl, pause_s, warm):
    hosts = [presets.anthropic(clock=clock) for _ in range(2)]
    client = await gateway(pool("anthropic", await serve(*hosts)), clock)
    marker = {"cache_control": {"type": "ephemeral", "ttl": ttl}}
    for turn in range(2):
        await client.post(*as_messages(turns_of(0, turn), marker))
        clock.advance(pause_s)
    row = (await client.rows())[-1]
    assert (row["reason"] == "warm", row["predicted_read_tokens"] > 0, row["cache_read_tokens"] > 0) == (
        warm,
    ) * 3


async def test_a_restart_keeps_conversations_where_they_were(gateway, serve):
    urls = await serve(*(presets.vllm() for _ in range(4)))
    client = await gateway(pool("vllm", urls))
    before = {each: (await client.post(*as_chat(turns_of(each, 0)))).upstream for each in range(8)}
    await client.stop()
    client = await gateway(pool("vllm", urls[::-1]))
    assert {
        each: (await client.post(*as_chat(turns_of(each, 1)))).upstream for each in range(7, -1, -1)
    } == before


async def test_only_targets_that_speak_the_format_are_used(gateway, serve):
    openai, anthropic = await serve(presets.openai_old(), presets.anthropic())
    client = await gateway(pool("openai", [openai]) + pool("anthropic", [anthropic]))
    for each in range(3):
        await client.post(*as_messages(turns_of(each, 0)))
    assert [row["provider"] for row in await client.rows()] == ["anthropic"] * 3


async def test_equal_hosts_with_no_price_list_share_the_load(gateway, serve):
    client = await gateway(pool("openai-compatible", await serve(*(presets.reseller() for _ in range(4)))))
    served = Counter()
    for conversation in range(16):
        for turn in range(4):
            reply = await client.post(chat(*turns_of(conversation, turn), system=SYSTEM))
            served[reply.upstream] += 1
    assert len(served) == 4
    assert max(served.values()) <= 1.3 * 16
