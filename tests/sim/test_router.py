from collections import Counter

import pytest

from tests.sim.client import block, chat, user, words
from warmlane.sim import Endpoint, Prices, Router, presets

CHAT = "/api/v1/chat/completions"
ASK = chat(user(words(1025)), model="a/m")


@pytest.fixture
async def router(start):
    endpoints = [
        Endpoint(presets.reseller(prices=Prices(1, 9), base_s=3, sleeps=False), "cheap/fp4", "Cheap", "fp4"),
        Endpoint(presets.reseller(prices=Prices(2, 2), base_s=2, sleeps=False), "mid/fp8", "Mid", "fp8"),
        Endpoint(presets.reseller(prices=Prices(4, 4, read=1)), "dear", "Dear", "bf16", zdr=True),
    ]
    endpoints[0].collects_data = True
    return await start(Router(models={"a/m": endpoints}))


async def served(router, body=ASK, **provider):
    return (await router.post(CHAT, body | {"provider": provider})).json["provider"]


async def test_endpoint_list(router):
    cheap, _, dear = (await router.send("GET", "/api/v1/models/a/m/endpoints")).json["data"]["endpoints"]
    assert (cheap["tag"], cheap["provider_name"], cheap["quantization"]) == ("cheap/fp4", "Cheap", "fp4")
    assert cheap["pricing"] == {
        "prompt": "0.000001",
        "completion": "0.000009",
        "input_cache_read": "0.0000001",
    }
    assert "input_cache_read" not in dear["pricing"]


async def test_unpinned_picks_favour_the_cheap(router):
    picks = Counter([await served(router, ASK | {"messages": [user(str(i))]}) for i in range(200)])
    assert picks["Cheap"] > 2 * picks["Mid"] > 2 * picks["Dear"] > 0


@pytest.mark.parametrize(
    ("provider", "name"),
    [
        ({"order": ["nobody", "dear", "mid"]}, "Dear"),
        ({"order": ["mid/fp8"], "allow_fallbacks": False}, "Mid"),
        ({"only": ["mid"]}, "Mid"),
        ({"ignore": ["cheap", "mid"]}, "Dear"),
        ({"quantizations": ["bf16"]}, "Dear"),
        ({"max_price": {"prompt": 3, "completion": "5"}}, "Mid"),
        ({"zdr": True}, "Dear"),
        ({"data_collection": "deny", "sort": "price"}, "Mid"),
        ({"sort": "price"}, "Cheap"),
        ({"sort": {"by": "latency"}}, "Dear"),
    ],
)
async def test_preferences(router, provider, name):
    assert {await served(router, **provider) for _ in range(4)} == {name}


@pytest.mark.parametrize(
    "provider", [{"only": ["cheap"], "zdr": True}, {"order": ["Mid"], "allow_fallbacks": False}]
)
async def test_no_provider_fits(router, provider):
    got = await router.post(CHAT, ASK | {"provider": provider})
    assert (got.status, got.error["code"]) == (503, 503)


@pytest.mark.parametrize(("fault", "status"), [(429, 429), (500, 502), ("reset", 502)])
async def test_fallback(router, fault, status):
    router.site.models["a/m"][0].host.fail(fault, 2)
    assert await served(router, order=["cheap", "dear"]) == "Dear"
    got = await router.post(CHAT, ASK | {"provider": {"order": ["cheap"], "allow_fallbacks": False}})
    assert (got.status, got.error["metadata"]["provider_name"]) == (status, "Cheap")


async def test_a_session_sticks_until_it_idles_unless_an_order_is_set(router, clock):
    ask = ASK | {"session_id": "s"}
    await served(router, ask, only=["dear"])
    assert await served(router, ask, sort="price") == "Dear"
    assert await served(router, ask, sort="price", order=["nobody"]) == "Cheap"
    clock.advance(3600)
    assert await served(router, ask, sort="price") == "Cheap"


async def test_without_a_session_it_sticks_from_the_first_hit(router, clock):
    await served(router, only=["mid"])
    assert await served(router, sort="price") == "Cheap"
    clock.advance(5)
    await served(router, only=["mid"])
    assert await served(router, sort="price") == "Mid"


async def test_streams_metadata_and_generations(router, clock):
    ask = ASK | {"stream": True, "provider": {"order": ["mid"]}}
    await router.post(CHAT, ask)
    clock.advance(5)
    got = await router.post(CHAT, ask, headers={"X-OpenRouter-Metadata": "enabled"})
    last = got.events[-1]
    assert got.text.startswith(": OPENROUTER PROCESSING\n\n")
    assert {chunk["provider"] for chunk in got.events} == {"Mid"}
    assert last["choices"] and last["usage"]["cost"] == pytest.approx(2 * (102.4 + 1 + 7) / 1e6)
    available = last["openrouter_metadata"]["endpoints"]["available"]
    assert [each["provider"] for each in available if each["selected"]] == ["Mid"]
    assert got.headers["x-generation-id"] == last["id"]
    generation = (await router.send("GET", f"/api/v1/generation?id={last['id']}")).json["data"]
    assert generation["cache_discount"] == pytest.approx(2 * 0.9 * 1024 / 1e6)


async def test_markers_are_converted_but_not_their_lifetimes(start):
    router = await start(Router(models={"a/m": [Endpoint(presets.openai_new(), "openai", "OpenAI")]}))
    await router.use(CHAT, chat(user(block(2000, ttl="1h"), block(5, "x")), model="a/m"))
    assert router.site.calls[0].usage.written_by_ttl == {"30m": 2005}
    assert await router.use(CHAT, chat(user(block(2000, ttl="1h"), block(5, "y")), model="a/m")) == (2000, 5)
