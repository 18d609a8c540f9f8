"""Engines' status pages and KV events: whatever they say, the figures are counts or unknown."""

import json
from contextlib import suppress

from msgspec import msgpack
from msgspec.structs import asdict

from warmlane.engines.kv_tally import Tally
from warmlane.engines.pages import NotReady, Page
from warmlane.engines.status import READERS

METRICS = [
    """vllm:engine_sleep_state{sleep_state="awake"} 1.0
vllm:cache_config_info{block_size="16",num_gpu_blocks="200",kv_cache_size_tokens="0"} 1.0
vllm:num_requests_waiting{model_name="a } \\" b"} 3.0
vllm:prefix_cache_queries_total 1e3
vllm:prefix_cache_hits_total 600.0
process_start_time_seconds 1.79e+09""",
    """sglang:max_total_num_tokens{dp_rank="0"} 1000.0
sglang:max_total_num_tokens{dp_rank="1"} 1000.0
sglang:realtime_tokens_total{mode="prefill_compute"} 50.0""",
    """trtllm_kv_cache_max_blocks 100
trtllm_kv_cache_tokens_per_block 32
trtllm_prompt_tokens_total 900
trtllm_prompt_cached_tokens_total 600
tgi_queue_size 2
llamacpp:requests_processing 1""",
    "trtllm_kv_cache_max_blocks 1e14\ntrtllm_kv_cache_tokens_per_block 1e14",
]
PROPS = {"total_slots": 1, "default_generation_settings": {"n_ctx": 4096}, "media_marker": "m"}
SETTINGS = {"max_total_num_tokens": 1000, "dp_size": 2, "max_batch_total_tokens": 1000}
STORED = {"type": "BlockStored", "block_hashes": [7, 8], "token_ids": [1], "block_size": 16, "group_idx": 0}
EVENTS = [
    [STORED, {"type": "BlockRemoved", "block_hashes": [7, 9], "medium": "GPU"}],
    [["AllBlocksCleared"], ["BlockStored", [7], None, [1], 16, None, "GPU"], ["BlockRemoved", [7]]],
    [STORED | {"block_size": -1}],
    [STORED | {"block_size": 2**63 - 1}],
]
VALUES = [
    PROPS | {"endpoint_metrics": True, "is_sleeping": False},
    PROPS | SETTINGS | {"endpoint_slots": True, "models": [{"digest": "d", "context_length": 4096}]},
    *([1.0, events, 0] for events in EVENTS),
]
SEEDS = [*(page.encode() for page in (*METRICS, *map(json.dumps, VALUES))), msgpack.encode([1.0, EVENTS[0]])]


class SamePages:
    def __init__(self, body):
        self._page = Page(body)

    async def get(self, path):
        return self._page


def check(data):
    for read in READERS.values():
        try:
            read(SamePages(data)).send(None)  # nothing waits, so it needs no event loop
        except StopIteration as done:
            _assert_counts(done.value)
        except NotReady:
            pass
    with suppress(ValueError, OverflowError, RecursionError):  # JSON stands for the same in msgpack
        data = msgpack.encode(json.loads(data))
    tally = Tally()
    for sequence in (0, 1, 3):
        _assert_counts(tally.add(sequence, data))


def _assert_counts(figures):
    for name, value in asdict(figures).items():
        assert value is None or name == "boot" or (isinstance(value, int) and 0 <= value < 2**63), name
