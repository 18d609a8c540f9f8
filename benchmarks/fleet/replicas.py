"""Keep a fleet running until interrupted, for `python -m benchmarks.fleet --replicas URL ...` to use."""

import argparse
import signal
from contextlib import suppress

from benchmarks.fleet.settings import CACHE_BLOCKS, REPLICAS
from tests.support import vllm

FLAGS = ["--max-model-len", 12288, "--max-num-batched-tokens", 256, "--max-num-seqs", 128]
FLAGS += ["--enable-prompt-tokens-details"]


def start(cache):
    return vllm.replicas(REPLICAS, blocks=CACHE_BLOCKS[cache], flags=FLAGS, worker="FleetWorker")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fleet.replicas", description=__doc__)
    parser.add_argument("cache", choices=CACHE_BLOCKS)
    options = parser.parse_args()
    if reason := vllm.why_unavailable():
        parser.error(reason)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), start(options.cache) as urls:
        print(*urls, flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
