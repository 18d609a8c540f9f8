import pytest

from tests.support.gateway import chat, pool, words
from warmlane.sim import presets

pytestmark = pytest.mark.usefixtures("backends")

SYSTEM = words(3000)


def hint_in(seen):
    named = [
        seen.json.get("prompt_cache_key"),
        *map(seen.headers.get, ("x-grok-conv-id", "x-session-affinity")),
    ]
    return next(filter(None, named), None)


@pytest.mark.parametrize(
    ("provider", "model"), [("openai", "gpt-5"), ("xai", "grok-4.3"), ("fireworks", "m"), ("mistral", "m")]
)
async def test_each_conversation_has_a_hint_of_its_own_and_keeps_it(gateway, scripted, provider, model):
    host = await scripted()
    client = await gateway(pool(provider, [host]))
    for turns in (["a"], ["b"], ["a", "x", "y"], ["b", "x", "y"]):
        await client.post(chat(*turns, system=SYSTEM, model=model))
    a, b, a_again, b_again = map(hint_in, host.seen)
    assert a == a_again != b == b_again
    assert len(a) <= 64


@pytest.mark.parametrize(
    ("provider", "body", "headers", "expected"),
    [
        ("openai", chat(SYSTEM, model="gpt-5.6-sol"), {}, None),
        ("openai", chat("short", model="gpt-5"), {}, None),
        ("deepseek", chat(SYSTEM), {}, None),
        ("openai", chat(SYSTEM, model="gpt-5"), {"chatgpt-account-id": "a"}, None),
        ("openai", chat(SYSTEM, model="gpt-5", prompt_cache_key="own"), {}, "own"),
        ("xai", chat(SYSTEM), {"x-grok-conv-id": "own"}, "own"),
    ],
)
async def test_no_hint_is_added_where_it_would_not_help(gateway, scripted, provider, body, headers, expected):
    host = await scripted()
    await (await gateway(pool(provider, [host]))).post(body, headers=headers)
    assert hint_in(host.seen[0]) == expected


async def test_one_off_requests_share_their_prefixs_hint(gateway, serve, clock):
    host = presets.openai_old(replicas=64, clock=clock)
    client = await gateway(pool("openai", await serve(host)), clock)
    for number in range(80):
        await client.post(chat(f"question {number}", system=SYSTEM, model="gpt-5"))
        clock.advance(6)
    assert all(call.usage.read for call in host.calls[40:])
