"""Reading engines' pages: captured from vLLM and llama.cpp, and written from the others' sources."""

import asyncio

import pytest
from aiohttp import web

from tests.support.gateway import answer
from tests.support.needs import shared
from warmlane.engines.status import READERS, EngineStatus, read_status
from warmlane.net.client import open_session


def captured(name):
    return shared(f"engine-captures/{name}").read_bytes()


@pytest.fixture
def read(scripted, stack):
    async def from_pages(provider, pages):
        async def serve(request):
            page = pages.get(request.path, pages.get("*", answer({}, 404)))
            return await (page if callable(page) else answer(page))(request)

        host, session = await scripted(), await stack.enter_async_context(open_session(10))
        host.usual = serve
        status = await read_status(session, provider, host.url, headers={"x-key": "k"}, proxy=None)
        assert all(request.headers["x-key"] == "k" for request in host.seen)
        return status

    return from_pages


async def test_vllm(read):
    page = captured("vllm-metrics.txt") + b"\nprocess_start_time_seconds 1.79889650474e+09\n"
    assert await read("vllm", {"/metrics": page}) == EngineStatus(
        capacity_tokens=16384,
        running=0,
        waiting=0,
        computed_tokens=22821,
        boot="1798896504.74",
        offloads=False,
    )


async def test_vllm_asleep_is_not_ready(read):
    page = captured("vllm-metrics.txt").replace(b'"awake"} 1.0', b'"awake"} 0.0')
    assert await read("vllm", {"/metrics": page}) is None


@pytest.mark.parametrize(("label", "capacity"), [("", 3200), (',kv_cache_size_tokens="1500"', 3000)])
async def test_vllm_with_two_ranks_and_a_connector(read, label, capacity):
    rank = """
vllm:cache_config_info{{block_size="16",engine="{0}",num_gpu_blocks="200"{1}}} 1.0
vllm:num_requests_waiting{{engine="{0}",model_name="a }} \\" b"}} 3.0
vllm:num_requests_waiting_by_reason{{engine="{0}",reason="capacity"}} 3.0
vllm:prefix_cache_queries_total{{engine="{0}"}} 1e3
vllm:prefix_cache_hits_total{{engine="{0}"}} 600.0
vllm:external_prefix_cache_queries_total{{engine="{0}"}} 400.0
vllm:external_prefix_cache_hits_total{{engine="{0}"}} 100.0"""
    page = (rank.format(0, label) + rank.format(1, label)).encode()
    assert await read("vllm", {"/metrics": page}) == EngineStatus(
        capacity_tokens=capacity, waiting=6, computed_tokens=600, offloads=True
    )


async def test_sglang_adds_data_parallel_ranks_but_not_tensor_parallel_ones(read):
    rank = """
sglang:max_total_num_tokens{{{0}}} 1000.0
sglang:num_running_reqs{{{0}}} 2.0
sglang:num_queue_reqs{{{0}}} 1.0
sglang:hicache_host_total_tokens{{{0}}} 4000.0
sglang:realtime_tokens_total{{mode="prefill_compute",{0}}} 50.0
sglang:realtime_tokens_total{{mode="prefill_cache",{0}}} 900.0"""
    page = "".join(rank.format(f'dp_rank="{dp}",tp_rank="{tp}"') for dp in (0, 1) for tp in (0, 1))
    assert await read("sglang", {"/metrics": page.encode()}) == EngineStatus(
        capacity_tokens=2000, running=4, waiting=2, computed_tokens=100, offloads=True
    )


@pytest.mark.parametrize("path", ["/server_info", "/get_server_info"])
async def test_sglang_without_metrics(read, path):
    info = {"max_total_num_tokens": 1000, "dp_size": 2, "enable_hierarchical_cache": False}
    assert await read("sglang", {path: info}) == EngineStatus(capacity_tokens=2000, offloads=False)


async def test_trtllm(read):
    page = b"""trtllm_kv_cache_max_blocks{model_name="m"} 100.0
trtllm_kv_cache_tokens_per_block{model_name="m"} 32.0
trtllm_num_requests_running{model_name="m"} 2.0
trtllm_num_requests_waiting{model_name="m"} 5.0
trtllm_prompt_tokens_total{model_name="m"} 900.0
trtllm_prompt_cached_tokens_total{model_name="m"} 640.0"""
    assert await read("trtllm", {"/prometheus/metrics": page}) == EngineStatus(
        capacity_tokens=3200, running=2, waiting=5, computed_tokens=260
    )


async def test_tgi(read):
    pages = {
        "/metrics": b"tgi_queue_size 4\ntgi_batch_current_size 2\n",
        "/info": {"max_batch_total_tokens": 9},
    }
    assert await read("tgi", pages) == EngineStatus(capacity_tokens=9, running=2, waiting=4)


async def test_llamacpp(read):
    pages = {"/props": captured("llama-props.json"), "/metrics": captured("llama-metrics.txt")}
    status = await read("llamacpp", pages)
    assert (status.slots, status.slot_tokens, status.capacity_tokens) == (1, 8192, 8192)
    assert (status.running, status.waiting, status.computed_tokens) == (0, 0, 1986)


async def test_llamacpp_without_metrics_counts_busy_slots(read):
    props = captured("llama-props.json").replace(b'"endpoint_metrics":true', b'"endpoint_metrics":false')
    slots = captured("llama-slots.json").replace(b'"is_processing":false', b'"is_processing":true')
    status = await read("llamacpp", {"/props": props, "/slots": slots})
    assert (status.running, status.waiting) == (1, None)


async def test_llamacpp_in_a_long_prefill_is_still_up(read):
    pages = {"/props": captured("llama-props.json"), "/metrics": lambda request: asyncio.Event().wait()}
    status = await read("llamacpp", pages)
    assert status.boot
    assert (status.slots, status.running) == (1, None)


async def test_ollama_boot_follows_the_loaded_model_and_not_its_expiry(read):
    lists = [[{"digest": "a", "expires_at": "1"}], [{"digest": "a", "expires_at": "2"}], []]
    first, second, third = [(await read("ollama", {"/api/ps": {"models": each}})).boot for each in lists]
    assert first == second != third
    assert third


ODD = [
    b"\xff\x00<html>",
    b"[" * 100_000,
    {"models": 3, "total_slots": "many", "max_total_num_tokens": -1, "max_batch_total_tokens": True},
    b"vllm:num_requests_running NaN\ntgi_queue_size 1e999\ntrtllm_num_requests_running 1.2.3\n",
    answer({}, 401),
    answer({}, 307, {"Location": "/metrics"}),
]


@pytest.mark.parametrize("provider", READERS)
async def test_odd_replies_say_nothing(read, provider):
    for page in ODD:
        assert await read(provider, {"*": page}) == EngineStatus()


@pytest.mark.parametrize("provider", READERS)
async def test_loading_or_gone(read, provider):
    async def hang_up(request):
        request.transport.close()
        return web.Response()

    assert await read(provider, {"*": answer({}, 503)}) is None
    assert await read(provider, {"*": hang_up}) is None
