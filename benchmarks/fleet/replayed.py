"""A run of this benchmark in `warmlane replay`, on the same sessions, as a check on its model of smg."""

from benchmarks.fleet.settings import CACHE_BLOCKS, PROMPT_SCALE, REPLICAS, TIME_SCALE
from benchmarks.replay import load
from tests.support import vllm
from warmlane.replay.fleet import Run, Setup
from warmlane.replay.peers import Smg


def smg_hit_rate(setting, seed, wall_poll_s):
    class SmgOnThisClock(Smg):
        poll_s = wall_poll_s * TIME_SCALE

    setup = Setup(
        replicas=REPLICAS,
        cache_tokens=CACHE_BLOCKS[setting.cache] * vllm.BLOCK_TOKENS * PROMPT_SCALE,
        users=setting.users,
        steady=False,
        warmup_s=setting.warmup_s * TIME_SCALE,
        measure_s=setting.measure_s * TIME_SCALE,
        seed=seed,
    )
    return Run(load("agent"), SmgOnThisClock, setup).figures().hit_rate
