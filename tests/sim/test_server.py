"""The HTTP shell: keys, bodies, the log, faults and misreporting."""

import asyncio
import gzip
import json

import aiohttp
import pytest

from tests.sim.client import CHAT, GENERATE, MESSAGES, RESPONSES, block, chat, message, user, words
from warmlane.sim import Host, Prices, presets, serve_all
from warmlane.sim.site import zstd

LONG = chat(user(words(1025)))
GEMINI = {"contents": [{"parts": [{"text": "hi"}]}]}
STREAMS = {
    CHAT: chat(user("hi"), stream=True),
    RESPONSES: {"model": "m", "input": "hi", "stream": True},
    MESSAGES: message(user("hi"), stream=True),
    "/v1beta/models/m:streamGenerateContent?alt=sse": GEMINI,
}


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
async def test_the_log_keeps_the_bytes_that_arrived(start, encoding, pack):
    client = await start(presets.reseller())
    raw = pack(json.dumps(LONG).encode())
    await client.post(f"{CHAT}?a=1", data=raw, headers={"Content-Encoding": encoding})
    (call,) = client.site.calls
    assert (call.method, call.path, call.query["a"], call.status) == ("POST", CHAT, "1", 200)
    assert (call.body, call.json, call.headers["content-encoding"]) == (raw, LONG, encoding)
    assert call.cost_usd == client.site.totals().cost_usd == pytest.approx((1025 + 7 * 3) / 1e6)
    assert not call.hung_up


@pytest.mark.parametrize("raw", [b"{", b"[]", b"{}", b'{"model":"m","messages":[3]}', b'{"model":"\xff"}'])
@pytest.mark.parametrize("path", [CHAT, RESPONSES, MESSAGES, GENERATE])
async def test_a_bad_body_is_a_400(start, path, raw):
    assert (await (await start(Host())).post(path, data=raw)).status == 400


@pytest.mark.parametrize(
    ("preset", "path", "body", "status", "kind"),
    [
        (presets.openai_old, CHAT, LONG, 401, "invalid_api_key"),
        (presets.anthropic, MESSAGES, message(user("hi")), 401, "authentication_error"),
        (presets.gemini, GENERATE, GEMINI, 400, "INVALID_ARGUMENT"),
    ],
)
async def test_a_key_is_required(start, preset, path, body, status, kind):
    client = await start(preset(api_key="right"))
    got = await client.post(path, body, headers={"authorization": "Bearer wrong"})
    assert (got.status, kind in got.error.values()) == (status, True)
    await client.use(path, body, headers={"authorization": "Bearer right"})


async def test_accounts_have_their_own_caches(start):
    client = await start(presets.reseller(api_key="a", accounts={"also-a": "a", "b": "b"}))
    reads = [(await client.use(CHAT, LONG, headers={"x-api-key": key}))[0] for key in ("a", "b", "also-a")]
    assert reads == [0, 0, 1024]


async def test_unknown_paths_models_and_sizes(start):
    client = await start(presets.openai_old(any_model=False, context=1000, max_body_bytes=10_000))
    await client.refusal("/v1/v1/chat/completions", LONG, 404)
    await client.refusal(MESSAGES, message(user("hi")), 404)
    assert "does not exist" in await client.refusal(CHAT, LONG, 404)
    assert "context length" in await client.refusal(CHAT, LONG | {"model": "gpt-5"})
    await client.refusal(CHAT, chat(user(words(3000))), 413)


async def test_media_counts_a_fixed_size(start):
    client = await start(Host())
    parts = [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}},
        {"type": "video_url", "video_url": {"url": "data:video/mp4;base64,AAAA"}},
        {"type": "file", "file": {"file_data": "AAAA"}},
    ]
    assert (await client.post(CHAT, chat(user(*parts)))).json["usage"]["prompt_tokens"] == 13_500
    assert (await client.post("/tokenize", chat(user(*parts)))).json["count"] == 13_500
    parts[1]["input_audio"]["data"] = "BBBB"
    assert (await client.use(CHAT, chat(user(*parts))))[0] == 992


async def test_chat_streams_carry_usage_only_when_asked(start):
    gpt, deepseek = await start(presets.openai_old()), await start(presets.deepseek())
    assert not any("usage" in chunk for chunk in (await gpt.post(CHAT, STREAMS[CHAT])).events)
    got = await gpt.post(CHAT, STREAMS[CHAT] | {"stream_options": {"include_usage": True}})
    *others, last = got.events
    assert all(chunk["usage"] is None for chunk in others)
    assert (last["choices"], last["usage"]["prompt_tokens"]) == ([], 1)
    assert got.text.endswith("data: [DONE]\n\n")
    last = (await deepseek.post(CHAT, STREAMS[CHAT])).events[-1]
    assert (last["choices"][0]["finish_reason"], last["usage"]["prompt_cache_miss_tokens"]) == ("stop", 1)


@pytest.mark.parametrize(
    ("switches", "cold", "warm", "discounted"),
    [
        ({}, 0, 1024, True),
        ({"discounts": False}, 0, 1024, False),
        ({"reports": "zero"}, 0, 0, True),
        ({"reports": "none"}, None, None, True),
        ({"cold_count": 3}, 3, 1024, True),
        ({"automatic": None}, 0, 0, False),
    ],
)
async def test_what_a_host_claims(start, switches, cold, warm, discounted):
    client = await start(presets.reseller(**switches))
    first, second = [(await client.post(CHAT, LONG)).json["usage"] for _ in range(2)]
    assert [usage.get("prompt_tokens_details", {}).get("cached_tokens") for usage in (first, second)] == [
        cold,
        warm,
    ]
    assert (second["cost"] < first["cost"]) == discounted
    assert second["cost"] == pytest.approx(client.site.calls[1].cost_usd)


async def test_engines(start):
    vllm, llama, ollama = [
        await start(preset()) for preset in (presets.vllm, presets.llamacpp, presets.ollama)
    ]
    for client in (vllm, llama, ollama):
        await client.use(CHAT, LONG | {"cache_salt": "a"})
    assert (await vllm.use(CHAT, LONG | {"cache_salt": "b"}))[0] == 0
    assert (await vllm.use(CHAT, LONG | {"cache_salt": "a", "prompt_cache_key": "k"}))[0] == 1024
    await vllm.refusal(MESSAGES, message(user("hi"), max_tokens=0))
    await vllm.use(MESSAGES, message(user(block(5, ttl="1h"))))
    assert (await llama.post(CHAT, LONG | {"cache_salt": "b"})).json["timings"]["cache_n"] == 1024
    assert (await llama.use(CHAT, LONG | {"cache_prompt": False}))[0] == 0
    assert "cache" not in (await ollama.post(CHAT, LONG)).text
    assert ollama.site.calls[-1].usage.read == 1024


@pytest.mark.parametrize(
    "hint", [{"json": {"prompt_cache_key": "k"}}, {"headers": {"x-session-affinity": "k"}}]
)
async def test_a_hint_pins_a_hidden_replica(start, hint):
    client = await start(presets.reseller(replicas=8))
    for _ in range(6):
        await client.use(CHAT, LONG | hint.get("json", {}), headers=hint.get("headers"))
    assert len({call.replica for call in client.site.calls}) == 1
    for _ in range(6):
        await client.use(CHAT, LONG)
    assert len({call.replica for call in client.site.calls}) > 2


async def test_latency_can_be_read_without_sleeping(start, clock):
    client = await start(presets.vllm(base_s=1000, per_token_s=1, sleeps=False))
    assert (await client.post(CHAT, LONG)).headers["x-sim-first-byte-s"] == "2025"
    clock.advance(2025)
    await client.post(CHAT, LONG)
    assert client.site.calls[1].first_byte_s == 1001


async def test_a_reply_that_was_waited_for_is_readable_on_a_stopped_clock(start):
    client = await start(presets.qwen(base_s=0.01, per_output_token_s=0.001))
    await client.use(CHAT, LONG | {"stream": True})
    assert (await client.use(CHAT, LONG))[0] == 1024


async def test_scripted_statuses(start):
    client = await start(Host(prices=Prices(1, 1)))
    client.site.fail(429, 2, retry_after=7)
    client.site.fail(529, path="/messages")
    got = await client.post(CHAT, LONG)
    assert (got.status, got.headers["retry-after"]) == (429, "7")
    assert (await client.post(GENERATE, GEMINI)).error["details"][0]["retryDelay"] == "7s"
    assert client.site.totals().cost_usd == 0
    await client.use(CHAT, LONG)
    assert (await client.post(MESSAGES, message(user("hi")))).error["type"] == "overloaded_error"
    client.site.fail(503, None)
    assert [(await client.post(CHAT, LONG)).status for _ in range(3)] == [503] * 3
    client.site.mend()
    await client.use(CHAT, LONG)


async def test_reset_before_headers(start):
    client = await start(Host())
    client.site.fail("reset")
    with pytest.raises(aiohttp.ClientConnectionError):
        await client.post(CHAT, LONG)
    assert (client.site.calls[0].status, client.site.totals().requests) == (None, 0)


@pytest.mark.parametrize("stream", [False, True])
async def test_cut_after_200(start, stream):
    client = await start(Host())
    client.site.fail("cut")
    async with client.session.post(client.url + CHAT, json=LONG | {"stream": stream}) as response:
        assert response.status == 200
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
    assert (client.site.calls[0].hung_up, client.site.totals().requests) == (False, 1)


@pytest.mark.parametrize("path", STREAMS)
async def test_error_event_after_200(start, path):
    client = await start(Host())
    client.site.fail("error_event")
    got = await client.post(path, STREAMS[path])
    assert (got.status, "error" in got.events[0], "error" in got.events[-1]) == (200, False, True)


@pytest.mark.parametrize("kind", ["stall", "stall_midway"])
async def test_a_client_that_leaves_a_stall_is_noticed(start, kind):
    client = await start(Host())
    client.site.fail(kind)
    waiting = asyncio.create_task(client.post(CHAT, STREAMS[CHAT]))
    await until(lambda: client.site.calls)
    waiting.cancel()
    await until(lambda: client.site.calls[0].hung_up)


async def test_serve_all_stops_while_a_call_is_stalled():
    hosts = Host(), Host()
    hosts[1].fail("stall")
    async with aiohttp.ClientSession() as session:
        async with serve_all(*hosts) as urls:
            waiting = asyncio.ensure_future(session.post(urls[1] + CHAT, json=LONG))
            await until(lambda: hosts[1].calls)
        with pytest.raises(aiohttp.ClientConnectionError):
            await waiting
    assert not hosts[0].calls
