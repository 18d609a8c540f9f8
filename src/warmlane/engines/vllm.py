from warmlane.core.engine_status import EngineStatus
from warmlane.engines.pages import NotReady, Pages, size
from warmlane.engines.series import Series

EXTERNAL = "vllm:external_prefix_cache"  # asked only where a KV connector, such as LMCache, is set up


async def read(pages: Pages) -> EngineStatus:
    series = (await pages.get("/metrics")).series()
    if series.total("vllm:engine_sleep_state", sleep_state="awake") == 0:
        raise NotReady
    ranks = [labels for labels, _ in series.samples("vllm:cache_config_info")]
    computed = series.total("vllm:prompt_tokens_by_source_total", source="local_compute")
    if computed is None:
        hits = "vllm:prefix_cache_hits_total", f"{EXTERNAL}_hits_total"
        computed = series.difference("vllm:prefix_cache_queries_total", *hits)
    return EngineStatus(
        capacity_tokens=_capacity(ranks) if ranks else None,
        running=series.total("vllm:num_requests_running"),
        waiting=series.total("vllm:num_requests_waiting"),
        computed_tokens=computed,
        boot=series.boot(),
        offloads=_offloads(series, ranks[0]) if ranks else None,
    )


def _capacity(ranks: list[dict[str, str]]) -> int | None:
    """Each rank states its own tokens. Older releases state only blocks, and each the sum of all ranks'."""
    tokens = sum(size(rank.get("kv_cache_size_tokens")) or 0 for rank in ranks)
    blocks, block_tokens = size(ranks[0].get("num_gpu_blocks")), size(ranks[0].get("block_size"))
    return tokens or (blocks and block_tokens and blocks * block_tokens)


def _offloads(series: Series, config: dict[str, str]) -> bool:
    return (
        config.get("kv_offloading_size", "None") != "None"
        or bool(series.total(f"{EXTERNAL}_queries_total"))
        or series.has("lmcache:")
    )
