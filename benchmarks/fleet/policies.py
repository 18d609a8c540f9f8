"""Start each gateway, with the policy under test, in front of a fleet."""

import json
import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.fleet.settings import CACHE_BLOCKS, TIME_SCALE
from benchmarks.harness import gateways
from tests.support import processes, vllm

# By policy: the peer that implements it.
PEERS = {"smg": "smg", "sticky": "vllm-router", "program": "vllm-router"}
NAMES = ("warmlane", *PEERS)
SESSION_HEADERS = {"sticky": "x-session-id", "program": "x-session-id"}

# vllm-router is told the stub's cost curves, and its time constants are scaled with the clock.
PROGRAM_SCHEDULING = {
    "program_scheduling_enable_key": "auto",
    "global_queue": True,
    "resume_order": "mru",
    "metrics_interval_seconds": 2 / TIME_SCALE,
    "queue_timeout_seconds": 600 / TIME_SCALE,
    "force_resume_timeout_seconds": 300 / TIME_SCALE,
    "paused_retention_ttl_seconds": 1800 / TIME_SCALE,
    "shared_prefix_freshness_warmup_seconds": 100 / TIME_SCALE,
    "max_acting_ttl_seconds": 10 / TIME_SCALE,
    "decode_buffer_tokens": 6,
    "exact_text_endpoints": ["/v1/chat/completions"],
    "prefill_cost_model": {
        "intercept_seconds": 0.004,
        "linear_seconds_per_1k_tokens": 0.111,
        "quadratic_seconds_per_1k_tokens_squared": 0.0543,
        "decode_throughput_alpha": 0.15,
    },
    "decode_throughput_model": {
        "fixed_step_seconds": 0.012,
        "batch_step_seconds_per_request": 0.0001,
        "context_step_seconds_per_token": 7.7e-7,
    },
}


def start(policy, urls, cache, options):
    if policy == "warmlane":
        return warmlane(urls, options.deadline)
    if policy == "smg":
        return smg(options.peers, urls, options.smg_poll)
    if policy == "sticky":
        return vllm_router(options.peers, urls, ["--policy", "sticky_least_loaded"])
    config = PROGRAM_SCHEDULING | {"token_capacity_per_dp_rank": CACHE_BLOCKS[cache] * vllm.BLOCK_TOKENS}
    flags = ["--policy", "consistent_hash", "--enable-program-scheduling"]
    return vllm_router(options.peers, urls, [*flags, "--program-scheduling-config-json", json.dumps(config)])


@contextmanager
def warmlane(urls, deadline_s):
    """It is given the URLs, its deadline on the benchmark's clock, and nothing else."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "warmlane.toml")
        config.write_text(f"[routing]\ndeadline_s = {deadline_s / TIME_SCALE}\n" if deadline_s else "")
        with processes.serve("--config", config, *processes.upstream_flags("vllm", urls)) as server:
            yield server


@contextmanager
def smg(folder, urls, poll_s):
    flags = ["launch", "--policy", "cache_aware", "--disable-tokenizer-autoload", "--log-level", "warn"]
    with router("smg", folder, urls, [*flags, "--load-monitor-interval", poll_s]) as server:
        # Its first poll may miss a replica, which then gets next to nothing until the second.
        time.sleep(poll_s + 1)
        yield server


def vllm_router(folder, urls, flags):
    return router("vllm-router", folder, urls, [*flags, "--log-level", "warning"])


@contextmanager
def router(name, folder, urls, flags):
    port = processes.free_port()
    command = [gateways.program(name, folder), *flags]
    command += [*gateways.router_flags(urls), "--host", processes.HOST, "--port", port]
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": os.environ["PATH"], "HOME": home, **gateways.OFFLINE}
        env["VLLM_ROUTER_TOKENIZER"] = str(vllm.MODEL_FOLDER.absolute())
        with processes.running(command, port, "/health", env=env, cwd=home) as server:
            yield server
