from warmlane.core.engine_status import EngineStatus
from warmlane.engines.pages import Pages, size


async def read(pages: Pages) -> EngineStatus:
    # Not `/metrics`, which is a queue of JSON records that each reader takes from the others.
    series = (await pages.get("/prometheus/metrics")).series()
    blocks = series.over_ranks("trtllm_kv_cache_max_blocks") or 0
    block_tokens = max((value for _, value in series.samples("trtllm_kv_cache_tokens_per_block")), default=0)
    return EngineStatus(
        capacity_tokens=size(int(blocks * block_tokens)),
        running=series.over_ranks("trtllm_num_requests_running"),
        waiting=series.over_ranks("trtllm_num_requests_waiting"),
        computed_tokens=(
            series.difference("trtllm_prompt_tokens_total", "trtllm_prompt_cached_tokens_total")
            if series.has("trtllm_prompt_cached_tokens_total")
            else None
        ),
        boot=series.boot(),
        offloads=True if series.total("trtllm_kv_cache_offload_bytes_total") else None,
    )
