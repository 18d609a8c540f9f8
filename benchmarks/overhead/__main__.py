"""Measure Warmlane and its peers side by side: the gateway on one core, upstreams and load on another.

Exits with 1 if Warmlane fails to serve a case. A missed target is only shown, since timings are noisy.
"""

import argparse
import json
import os
import shlex
import sys

import uvloop

from benchmarks.harness import gateways, mock, workload
from benchmarks.harness.formats import FORMATS
from benchmarks.overhead import cases, measure, results, tables

UPSTREAMS = 4
MARKERS = {"without": [False], "with": [True], "both": [False, True]}
PROVIDER_FORMATS = {"anthropic": ["messages"], "openai": ["chat", "responses"], "gemini": ["gemini"]}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overhead", description=__doc__)
    gateways.add_arguments(parser)
    add = parser.add_argument
    add("--formats", nargs="+", choices=FORMATS, help="default: all, or the provider's own")
    add(
        "--sizes",
        nargs="+",
        choices=[*cases.SIZES, cases.STREAM],
        default=["1KB", "20KB", "400KB", cases.STREAM],
    )
    add(
        "--markers",
        choices=MARKERS,
        default="both",
        help="the client's cache markers, where a format has them",
    )
    add("--repeats", type=int, choices=range(1, 100), default=3, metavar="N")
    add(
        "--scale",
        type=int,
        choices=range(1, workload.TURNS + 1),
        default=1,
        metavar="N",
        help="N times the load",
    )
    add(
        "--provider",
        help="what Warmlane is told that the upstreams are (default: vllm, and gemini for Gemini)",
    )
    add("--model", help="the model that Warmlane is asked for (default: one of the provider's)")
    add(
        "--wrap",
        type=shlex.split,
        default=[],
        metavar="COMMAND",
        help="run Warmlane under this, e.g. 'py-spy record -o profile.svg --'; the figures then include it",
    )
    options = gateways.parse_arguments(parser)
    options.formats = options.formats or PROVIDER_FORMATS.get(options.provider, list(FORMATS))
    cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
    if len(cores) < 2:
        parser.error("this benchmark needs Linux and two cores")
    options.load_core, options.core = cores[0], cores[-1]
    return options


def main():
    options = parse_arguments()
    os.sched_setaffinity(0, {options.load_core})
    selected = list(cases.select(options.formats, options.sizes, MARKERS[options.markers]))
    with mock.upstreams(UPSTREAMS) as urls:
        samples = uvloop.run(measure.measure(selected, options, urls))
    summary = results.summarize(samples, selected)
    if options.json:
        print(json.dumps(summary, indent=2))
    else:
        tables.show(summary)
    return 1 if "warmlane" in samples and samples["warmlane"].failures else 0


if __name__ == "__main__":
    sys.exit(main())
