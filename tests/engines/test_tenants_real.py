"""Tenants on a real vLLM, by its own counters."""

import asyncio

import pytest

from tests.support import llamacpp, vllm
from tests.support.gateway import CHAT, pool

TOKENS = 600
TEXT = llamacpp.text("the same for all", TOKENS)
MESSAGES = [{"role": "user", "content": TEXT}]
BODIES = {
    CHAT: {"messages": MESSAGES, "max_tokens": 1},
    "/v1/completions": {"prompt": TEXT, "max_tokens": 1},
    "/v1/responses": {"input": TEXT, "max_output_tokens": 1, "store": False},
    "/v1/messages": {"messages": MESSAGES, "max_tokens": 1},
}
TENANTS = '[tenants.a]\nkey_env = "A"\n[tenants.b]\nkey_env = "B"\n'


@pytest.fixture(scope="module")
def url():
    with vllm.replicas(1, flags=["--max-model-len", 4096]) as (url,):
        yield url


@pytest.mark.timeout(400)
@pytest.mark.parametrize("watch", [False, True])
@pytest.mark.parametrize("path", BODIES)
async def test_two_tenants_never_hit_each_others_cache(url, gateway, monkeypatch, path, watch):
    for tenant in "ab":
        monkeypatch.setenv(tenant.upper(), tenant * 20)
    await asyncio.to_thread(vllm.reset_cache, url)
    client = await gateway(pool("vllm", [url]) + TENANTS, watch=watch)

    async def cached(tenant, **fields):
        before, body = vllm.counters([url]), BODIES[path] | {"model": vllm.MODEL} | fields
        reply = await client.post(body, path, {"Authorization": f"Bearer {tenant * 20}"})
        assert reply.status == 200, reply.body
        while (used := vllm.counters([url]) - before)["prompt"] < TOKENS:
            await asyncio.sleep(0.05)
        return used["cached"] > 0

    assert [await cached(tenant) for tenant in "aabb"] == [False, True, False, True]
    assert [await cached(tenant, cache_salt="agreed") for tenant in "aba"] == [False, False, True]
    await client.stop()
    client = await gateway(pool("vllm", [url]) + TENANTS, watch=watch)
    assert await cached("a")
