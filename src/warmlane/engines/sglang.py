from warmlane.core.engine_status import EngineStatus
from warmlane.engines.pages import Pages, size
from warmlane.wire.values import at


async def read(pages: Pages) -> EngineStatus:
    series = (await pages.get("/metrics")).series()
    if not series.has("sglang:"):  # it needs --enable-metrics
        return _from_settings(await settings(pages))
    computed = series.over_ranks("sglang:realtime_tokens_total", mode="prefill_compute")
    if computed is None:
        computed = series.difference("sglang:prompt_tokens_total", "sglang:cached_tokens_total")
    return EngineStatus(
        capacity_tokens=series.over_ranks("sglang:max_total_num_tokens") or None,
        running=series.over_ranks("sglang:num_running_reqs"),
        waiting=series.over_ranks("sglang:num_queue_reqs"),
        computed_tokens=computed,
        boot=series.boot(),
        offloads=bool(series.total("sglang:hicache_host_total_tokens")) or series.has("lmcache:"),
    )


async def settings(pages: Pages) -> object:
    """The launch flags. Older releases have only the second path."""
    return (await pages.get("/server_info")).json() or (await pages.get("/get_server_info")).json()


def _from_settings(info: object) -> EngineStatus:
    if not (rank_tokens := size(at(info, "max_total_num_tokens"))):
        return EngineStatus()
    return EngineStatus(
        capacity_tokens=rank_tokens * (size(at(info, "dp_size")) or 1),
        offloads=bool(at(info, "enable_hierarchical_cache") or at(info, "enable_lmcache")),
    )
