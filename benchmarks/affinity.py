"""Do conversations stay on one upstream, and is the load still even?

Sixteen conversations of ten turns share an 8 KB system prompt. Four upstreams, no session header.
Requests go one at a time, in an order that is shuffled every round, so that rotation cannot look sticky.
"""

import argparse
import json
import random
import sys
from itertools import islice, pairwise

import uvloop
from rich.console import Console
from rich.table import Table

from benchmarks.harness import client, gateways, mock, workload
from benchmarks.harness.formats import FORMATS

CHAT = FORMATS["chat"]
CONVERSATIONS = 16
TURNS = 10
UPSTREAMS = 4
SYSTEM_BYTES = 8_000
EXCHANGE_BYTES = 600
MIN_STAYED = 0.98
MAX_BUSIEST = 1.3


async def routes(launch, seed):
    """For each conversation, the upstream of each turn."""
    rng = random.Random(seed)
    preamble = workload.preamble(rng, SYSTEM_BYTES)
    histories = [
        list(islice(workload.exchanges(rng, EXCHANGE_BYTES, tools=False), TURNS))
        for _ in range(CONVERSATIONS)
    ]
    taken = [[] for _ in histories]
    async with client.session() as session, gateways.serving(launch, session, CHAT) as gateway:
        for turn in range(1, TURNS + 1):
            for index in rng.sample(range(CONVERSATIONS), CONVERSATIONS):
                request = workload.request(CHAT, preamble, histories[index][:turn])
                taken[index].append(await client.send(session, gateway, request))
    return taken


def summarize(taken):
    stays = [before == after for route in taken for before, after in pairwise(route)]
    requests = [sum(route.count(upstream) for route in taken) for upstream in range(UPSTREAMS)]
    stayed, busiest = sum(stays) / len(stays), max(requests) * UPSTREAMS / sum(requests)
    return {
        "stayed_share": stayed,
        "requests_per_upstream": requests,
        "busiest_over_mean": busiest,
        "met": stayed >= MIN_STAYED and busiest <= MAX_BUSIEST,
    }


def show(results):
    target = f"Target: at least {MIN_STAYED:.0%} stay, busiest at most {MAX_BUSIEST}x"
    table = Table(
        "Gateway", "Turns that stay", "Requests per upstream", "Busiest / mean", "Target", caption=target
    )
    for name, result in results.items():
        table.add_row(
            name,
            f"{result['stayed_share']:.1%}",
            " / ".join(map(str, result["requests_per_upstream"])),
            f"{result['busiest_over_mean']:.2f}x",
            "pass" if result["met"] else "miss",
        )
    Console().print(table)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.affinity", description=__doc__)
    gateways.add_arguments(parser)
    parser.add_argument("--seed", type=int, default=0)
    options = gateways.parse_arguments(parser)
    results = {}
    with mock.upstreams(UPSTREAMS) as urls:
        for name in options.gateways:
            print(name, file=sys.stderr)
            launch = (
                gateways.warmlane(urls) if name == "warmlane" else gateways.peer(name, options.peers, urls)
            )
            results[name] = summarize(uvloop.run(routes(launch, options.seed)))
    if options.json:
        print(json.dumps(results, indent=2))
    else:
        show(results)


if __name__ == "__main__":
    main()
