"""The input bill of agent sessions over four simulated hosts with invented prices.

Every policy sends the same requests over HTTP on an injected clock: Warmlane's through the real gateway,
the baselines' straight to the host that they choose.
"""

import argparse
import asyncio
import json
import random
import tempfile
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import cache

import aiohttp
from rich.console import Console
from rich.table import Table

from benchmarks import traces
from warmlane import config
from warmlane.gateway.server import running
from warmlane.sim import Clock, Prices, presets, serve_all

# List price, read factor, and the share of warm prefixes that is honoured.
HOSTS = {"a": (1.0, 0.1, 0.95), "b": (0.8, 0.1, 0.95), "c": (0.9, 0.5, 0.9), "d": (1.2, 0.25, 0.95)}
START_EVERY_S = 600


@dataclass(frozen=True)
class Scenario:
    cheapest: dict = field(default_factory=dict)  # how host b misbehaves
    every: dict = field(default_factory=dict)
    halfway: dict = field(default_factory=dict)  # what changes at host b after half of the requests


SCENARIOS = {
    "all honest": Scenario(),
    "cheapest never hits": Scenario({"hit_share": 0}, {"states_cost": False}),
    "cheapest bills hits in full": Scenario({"discounts": False}),
    "all honest, counts say 0": Scenario(every={"reports": "zero"}),
    "cheapest never hits, counts say 0": Scenario({"hit_share": 0}, {"reports": "zero"}),
    "cheapest breaks halfway": Scenario(halfway={"hit_share": 0}),
    "cheapest mends halfway": Scenario({"hit_share": 0}, halfway={"hit_share": 0.95}),
}


def workload(count, seed, shrink=1):
    """(time, session, body) in order. `shrink` divides every prompt's size."""

    @cache
    def message(ids, role):
        text = random.Random(ids.start).randbytes(len(ids) * traces.AGENT_BLOCK_TOKENS * 2 // shrink).hex()
        return json.dumps({"role": role, "content": text}).encode()

    requests = []
    for number, session in enumerate(random.Random(seed).sample(traces.agent_sessions(), count)):
        cut = traces.message_cutter(session)
        for turn in session:
            messages = [message(ids, ("user", "assistant")[i % 2]) for i, ids in enumerate(cut(turn))]
            requests.append((number * START_EVERY_S + turn.at, number, messages))
    return sorted(requests, key=lambda request: request[:2])


async def input_bill(requests, scenario, choose=None, seed=0):
    """Against no caching at a price of 1. Without `choose`, the gateway decides."""
    clock = Clock()
    hosts = {
        name: presets.reseller(
            **{"prices": Prices(price, 0, read), "hit_share": honoured, "block": 64, "pins_by": ()}
            | scenario.every
            | (scenario.cheapest if name == "b" else {}),
            clock=clock,
            seed=seed,
            logs=False,
        )
        for name, (price, read, honoured) in HOSTS.items()
    }
    async with AsyncExitStack() as stack:
        urls = dict(zip(hosts, await stack.enter_async_context(serve_all(*hosts.values())), strict=True))
        if choose is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            gateway = await stack.enter_async_context(running(_configuration(urls, folder), clock))
        http, start = await stack.enter_async_context(aiohttp.ClientSession()), clock.now
        for index, (at, session, messages) in enumerate(requests):
            if index == len(requests) // 2:
                vars(hosts["b"]).update(scenario.halfway)
            clock.now = start + at
            url = urls[choose(session)] if choose else gateway.url
            body = b'{"model":"m","messages":[%s]}' % b",".join(messages)
            async with http.post(url + "/v1/chat/completions", data=body, raise_for_status=True) as reply:
                await reply.read()
    totals = [host.totals() for host in hosts.values()]
    return sum(each.cost_usd for each in totals) * 1e6 / sum(each.input for each in totals)


def _configuration(urls, folder):
    tables = [f"[server]\nport = 0\nledger = '{folder}/ledger.db'"]
    for name, (price, read, _) in HOSTS.items():
        prices = f"{{ input = {price}, cache_read = {price * read}, output = 0 }}"
        tables.append(
            f"[upstreams.{name}]\nprovider = 'openai-compatible'\nurl = '{urls[name]}'\nprices = {prices}"
        )
    return config.parse("\n".join(tables))


async def compare(requests, scenario, seed):
    rng = random.Random(seed)
    weights = [1 / price**2 for price, _, _ in HOSTS.values()]
    first_pick = cache(lambda _: rng.choices(list(HOSTS), weights)[0])
    # Hosts c and d cost more than a for any traffic, so the best in hindsight is a or b.
    fixed = {name: await input_bill(requests, scenario, lambda _, name=name: name, seed) for name in "ab"}
    return {
        "warmlane": await input_bill(requests, scenario, seed=seed),
        "best host in hindsight": min(fixed.values()),
        "cheapest list price": fixed["b"],
        "weighted, then sticky": await input_bill(requests, scenario, first_pick, seed),
    }


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--shrink", type=int, default=1, help="divide every prompt's size, for a quick run")
    parser.add_argument("--only", default="", help="run the scenarios whose name holds this")
    options = parser.parse_args()
    requests = workload(options.sessions, options.seed, options.shrink)
    table = Table(title=f"Simulated input bill of {len(requests)} requests; no caching at price 1 = 1")
    for name, scenario in SCENARIOS.items():
        if options.only not in name:
            continue
        bills = await compare(requests, scenario, options.seed)
        for heading in () if table.columns else ("", *bills):
            table.add_column(heading)
        table.add_row(name, *(f"{bill:.3f}" for bill in bills.values()))
    Console().print(table)


if __name__ == "__main__":
    asyncio.run(main())
