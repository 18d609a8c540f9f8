"""Warmlane and its peers before three real vLLM servers, on coding-agent sessions that overflow the cache.

A missed target is only shown, since timings are noisy.
"""

import argparse
import signal
import sys
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.fleet import measure, policies, replayed, replicas, results, tables, workload
from benchmarks.fleet.settings import CACHE_BLOCKS, REPLICAS, SETTINGS
from benchmarks.harness import gateways
from tests.support import vllm
from tests.support.processes import HOST


def seconds(text):
    if not 0 <= float(text) <= 3600:
        raise argparse.ArgumentTypeError("must be from 0 to 3600")
    return float(text)


def loopback_url(text):
    if urlsplit(text).hostname != HOST:
        raise argparse.ArgumentTypeError(f"must be like http://{HOST}:8000")
    return text.rstrip("/")


def make_parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fleet", description=__doc__)
    add = parser.add_argument
    add("--policies", nargs="+", choices=policies.NAMES, help="default: all, but program only in overload")
    add("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    add("--seeds", nargs="+", type=int, default=[1, 2, 3], metavar="N", help="default: 1 2 3")
    add("--warmup", type=seconds, metavar="S", help="wall seconds (default: by setting)")
    add("--measure", type=seconds, metavar="S", help="wall seconds (default: 45, and 30 if unsaturated)")
    add(
        "--deadline",
        type=seconds,
        default=240,
        metavar="S",
        help="Warmlane's, in trace seconds (default: %(default)s); 0 leaves it unconfigured",
    )
    add(
        "--smg-poll",
        type=int,
        choices=range(1, 11),
        default=10,
        metavar="S",
        help="wall seconds between smg's polls of load (default: its own, %(default)s); 1 suits this clock",
    )
    add("--results", type=Path, metavar="FILE", help="append each run here, and skip those already there")
    add("--again", action="store_true", help="repeat the selected runs even if --results has them")
    add("--summarize", action="store_true", help="run nothing, and show what --results has")
    add(
        "--replicas",
        nargs="+",
        type=loopback_url,
        default=[],
        metavar="URL",
        help="fleets that `python -m benchmarks.fleet.replicas` keeps running; their caches get emptied",
    )
    add(
        "--peers",
        type=Path,
        default=Path(".cache/peers"),
        metavar="FOLDER",
        help="where `make peers` put their virtual environments (default: %(default)s)",
    )
    return parser


def timing(name, options):
    return {
        "warmup_s": SETTINGS[name].warmup_s if options.warmup is None else options.warmup,
        "measure_s": options.measure or SETTINGS[name].measure_s,
    }


def conditions(name, policy, options):
    """What a run must share with an earlier one to be the same run."""
    own = {"warmlane": {"deadline_s": options.deadline}, "smg": {"poll_s": options.smg_poll}}
    return timing(name, options) | own.get(policy, {})


def pending(runs, options):
    """Policies take turns within a seed, so that a drift in the machine's speed touches them alike."""
    for seed in options.seeds:
        for name in options.settings:
            usual = [each for each in policies.NAMES if each != "program" or SETTINGS[name].overloaded]
            for policy in options.policies or usual:
                earlier = runs.get((name, policy, seed), {})
                if options.again or not conditions(name, policy, options).items() <= earlier.items():
                    yield name, policy, seed


def problems(cases, runs, options):
    if reason := vllm.why_unavailable():
        yield reason
    for _, policy, _ in cases:
        if (peer := policies.PEERS.get(policy)) and not gateways.program(peer, options.peers).exists():
            yield f"{peer} is not in {options.peers}: run `make peers`, or leave {policy} out of --policies"
    for (name, _, _), run in runs.items():
        if name in options.settings and not timing(name, options).items() <= run.items():
            earlier = f"--warmup {run['warmup_s']:g} --measure {run['measure_s']:g}"
            yield f"{options.results} has {name} runs with {earlier}: use the same, or another file"


def fleet(cache, given):
    urls = [url for url in given if vllm.cache_blocks(url) == CACHE_BLOCKS[cache]]
    if len(urls) == REPLICAS:
        return nullcontext(urls)
    if urls:
        sys.exit(f"--replicas has {len(urls)} servers with a {cache} cache, and a fleet is {REPLICAS}")
    print(f"starting {REPLICAS} vLLM servers with {cache} caches", file=sys.stderr)
    return replicas.start(cache)


def run_all(cases, options):
    sessions = workload.sessions()
    for cache in dict.fromkeys(SETTINGS[name].cache for name, _, _ in cases):
        with fleet(cache, options.replicas) as urls:
            for name, policy, seed in cases:
                if SETTINGS[name].cache == cache:
                    began = time.monotonic()
                    setting = replace(SETTINGS[name], **timing(name, options))
                    run = {"setting": name, "policy": policy, "seed": seed}
                    run |= conditions(name, policy, options)
                    run |= measure.run(policy, setting, seed, urls, sessions, options)
                    if policy == "smg":
                        run["replayed_hit_rate"] = replayed.smg_hit_rate(setting, seed, options.smg_poll)
                    yield run | {"wall_s": time.monotonic() - began}


def main():
    parser = make_parser()
    options = parser.parse_args()
    runs = results.load(options.results)
    if options.summarize and not runs:
        parser.error("--summarize needs --results, with at least one run in it")
    if cases := [] if options.summarize else list(pending(runs, options)):
        for problem in problems(cases, runs, options):
            parser.error(problem)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
        for number, run in enumerate(run_all(cases, options), 1):
            runs[results.key(run)] = run
            if options.results:
                results.append(options.results, run)
            print(f"[{number}/{len(cases)}] {tables.line(run)}", file=sys.stderr)
    tables.show(runs)


if __name__ == "__main__":
    main()
