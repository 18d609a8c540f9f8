"""The doctor, status pages and KV events against real engines. They share a file to share one vLLM."""

import asyncio
import json
import os
import subprocess

import pytest
import zmq.asyncio

from tests.support import llamacpp, ollama, vllm
from tests.support.needs import missing
from tests.support.processes import HOST, WARMLANE, free_port, running
from warmlane.engines.kv_events import follow
from warmlane.engines.status import read_status
from warmlane.net.client import open_session

BLOCKS = 512
CAPACITY = BLOCKS * vllm.BLOCK_TOKENS


def doctor(provider, url, *flags):
    command = [*WARMLANE, "doctor", "--upstream", f"{provider}={url}", "--json", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout, done.stderr
    checks = json.loads(done.stdout)["upstreams"][0]["checks"]
    statuses = {check["name"]: check["status"] for check in checks if check["status"] != "ok"}
    return done.returncode, statuses, {check["name"]: check["fix"] for check in checks}


@pytest.fixture
async def session():
    async with open_session(60) as session:
        yield session


async def status_of(session, provider, url):
    """A busy machine can make one reading time out."""
    for _ in range(10):
        if status := await read_status(session, provider, url, headers={}, proxy=None):
            return status
    return None


async def post(session, url, body):
    async with session.post(url, json=body, headers={"Content-Type": "application/json"}) as reply:
        assert reply.status == 200
        return await reply.json()


async def complete(session, url, seed, tokens):
    body = {"model": vllm.MODEL, "prompt": llamacpp.text(seed, tokens), "max_tokens": 1}
    await post(session, f"{url}/v1/completions", body)


@pytest.fixture(scope="module")
def engine():
    """vLLM as it comes, but for events."""
    events, replay = (f"tcp://{HOST}:{free_port()}" for _ in range(2))
    settings = {"enable_kv_cache_events": True, "endpoint": events, "replay_endpoint": replay}
    flags = ["--kv-events-config", json.dumps(settings), "--max-model-len", 4096]
    with vllm.replicas(1, blocks=BLOCKS, flags=flags) as (url,):
        yield url, events, replay


@pytest.mark.timeout(400)
async def test_vllm_events_with_a_gap(engine, session, stack):
    """They pass through a relay, which drops one batch."""
    url, events, replay = engine
    context, news = zmq.asyncio.Context.instance(), asyncio.Queue()
    source, relay = (stack.enter_context(context.socket(kind)) for kind in (zmq.SUB, zmq.XPUB))
    source.linger = relay.linger = 0
    source.subscribe(b"")
    source.bind(events)
    relay.connect(ours := f"tcp://{HOST}:{free_port()}")
    task = asyncio.create_task(follow(ours, replay, news.put_nowait, bind=True))
    stack.push_async_callback(asyncio.wait, [task])
    stack.callback(task.cancel)
    await relay.recv()  # the subscription
    vllm.reset_cache(url)

    async def publish(seed, tokens, *, lost=False):
        await complete(session, url, seed, tokens)
        while await source.poll(300):
            frames = await source.recv_multipart()
            if not lost:
                await relay.send_multipart(frames)

    async def until(done):
        heard = [await news.get()]
        while not done(heard):
            heard.append(await news.get())
        assert all(each.complete for each in heard)
        return heard

    while news.empty():  # until vLLM has connected to the relay
        await publish(1, 165)
        vllm.reset_cache(url)
    await publish(2, 325)
    assert (await until(lambda heard: heard[-1].resident_tokens == 320))[-1].cleared
    await publish(3, 485, lost=True)
    await publish(4, 645)
    heard = await until(lambda heard: heard[-1].resident_tokens >= 1440)
    assert [each.resident_tokens for each in heard] == [800, 1440]
    for seed in range(5, 9):
        await publish(seed, 2005)
    heard = await until(
        lambda heard: sum(h.evicted_tokens for h in heard) + heard[-1].resident_tokens == 9440
    )
    assert CAPACITY - 10 * vllm.BLOCK_TOKENS < heard[-1].resident_tokens < CAPACITY


@pytest.mark.timeout(400)
async def test_vllm_status(engine, session):
    url = engine[0]
    before = await status_of(session, "vllm", url)
    for _ in range(2):
        await complete(session, url, "status", 325)
    after = await status_of(session, "vllm", url)
    assert (after.capacity_tokens, after.waiting, after.offloads) == (CAPACITY, 0, False)
    assert after.computed_tokens - before.computed_tokens == 325 + 5
    assert after.boot == before.boot is not None


@pytest.mark.timeout(400)
def test_vllm_as_it_comes_hides_its_hits(engine):
    code, statuses, fixes = doctor("vllm", engine[0] + "/v1")
    assert statuses.pop("interleaving") in ("warn", "note")  # its settings page can be too slow to wait for
    assert (code, statuses) == (1, {"hit_reporting": "fail"})
    assert "--enable-prompt-tokens-details" in fixes["hit_reporting"]
    assert "--long-prefill-token-threshold" in fixes["interleaving"]


def llama_server(*flags):
    if reason := llamacpp.why_unavailable():
        missing(reason)
    port = free_port()
    command = [llamacpp.SERVER, "--model", llamacpp.MODEL_FILE, "--host", HOST, "--port", port, "--offline"]
    command += ["--no-ui", "--threads", 1, "--flash-attn", "on", "--ctx-size", 4096, *flags]
    return running(
        command, port, "/health", env=os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    )


async def test_llamacpp_before_and_after_the_advice(session):
    with llama_server("--parallel", 1) as server:
        code, statuses, fixes = doctor("llamacpp", server.url)
        first = await status_of(session, "llamacpp", server.url)
        assert doctor("vllm", server.url)[1]["isolation"] == "warn"  # it takes the salt, and ignores it
    assert (code, statuses) == (0, {"isolation": "note", "load": "warn", "interleaving": "warn"})
    assert "--metrics" in fixes["load"]
    assert (first.slots, first.capacity_tokens, first.running, first.waiting) == (1, 4096, 0, None)
    with llama_server("--metrics", "--parallel", 4, "--kv-unified") as server:
        assert doctor("llamacpp", server.url)[:2] == (0, {"isolation": "note"})
        second = await status_of(session, "llamacpp", server.url)
    assert (second.slots, second.slot_tokens, second.waiting) == (4, 4096, 0)
    assert 500 < second.computed_tokens < 800
    assert first.boot != second.boot


def test_llamacpp_with_its_cache_off():
    with llama_server("--no-cache-prompt") as server:
        code, statuses, fixes = doctor("llamacpp", server.url)
    assert (code, statuses["caching"]) == (1, "fail")
    assert "--cache-prompt" in fixes["caching"]


async def test_ollama(session):
    if reason := ollama.why_unavailable():
        missing(reason)
    with ollama.server(context=2048) as url:
        unloaded = await status_of(session, "ollama", url)
        code, statuses, _ = doctor("ollama", url)
        loaded = await status_of(session, "ollama", url)
        await post(session, f"{url}/api/generate", {"model": llamacpp.MODEL, "keep_alive": 0})
        while await status_of(session, "ollama", url) != unloaded:
            await asyncio.sleep(0.1)
    assert loaded.boot != unloaded.boot
    notes = dict.fromkeys(("isolation", "capacity", "load", "interleaving"), "note")
    assert (code, statuses) == (0, notes | {"hit_reporting": "warn"})
