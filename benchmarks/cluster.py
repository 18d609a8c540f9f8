"""What several gateways lose against one, and what the shared state costs.

Agent conversations go to real `serve` processes through a balancer that picks at random for each request.
Hit rates are from four simulated vLLM hosts. CPU and latency are measured before hosts that answer at once.
"""

import argparse
import asyncio
import random
import sys
import time
from contextlib import ExitStack, contextmanager
from statistics import median, quantiles

import uvloop

from benchmarks.harness import client, mock, workload
from benchmarks.harness.formats import FORMATS
from benchmarks.harness.gateways import Gateway
from benchmarks.overhead import meter
from tests.support import processes, servers
from warmlane import sim
from warmlane.cli.tables import console, table
from warmlane.sim import presets

CHAT, HOSTS, CLIENTS = FORMATS["chat"], 4, 16
SIZES = {"20 KB": (20_000, 160), "400 KB": (400_000, 32)}  # bytes, and conversations
SETUPS = {
    "One gateway": (1, False),
    "One, on Valkey": (1, True),
    "Three, on Valkey": (3, True),
    "Three, sharing nothing": (3, False),
}


@contextmanager
def gateways(urls, count, valkey):
    flags = processes.upstream_flags("vllm", urls) + (["--state", valkey.new_database()] if valkey else [])
    with ExitStack() as stack:
        started = [stack.enter_context(processes.serve(*flags)) for _ in range(count)]
        yield [Gateway(each.url, each.pid, lambda _: mock.MODEL) for each in started]


async def play(conversations, send, clients):
    queue = iter(conversations)

    async def user():
        for conversation in queue:
            for request in conversation:
                await send(request)

    await asyncio.gather(*(user() for _ in range(clients)))


async def hit_rate(count, valkey, seed):
    hosts, rng = [presets.vllm() for _ in range(HOSTS)], random.Random(seed)
    async with sim.serve_all(*hosts) as urls, client.session() as session:
        with gateways(urls, count, valkey) as started:

            async def send(request):
                url = rng.choice(started).url + request.path(mock.MODEL)
                async with session.post(url, data=request.body(mock.MODEL), raise_for_status=True) as reply:
                    await reply.read()

            await play(workload.conversations(CHAT, 20_000, 64, seed), send, CLIENTS)
    usages = [call.usage for host in hosts for call in host.calls if call.usage]
    return sum(usage.read for usage in usages) / sum(usage.input for usage in usages)


async def cost(started, valkey, size, seed):
    """CPU for each request, of all gateways and of Valkey, with 16 clients; then latencies with one."""
    rng, seconds = random.Random(seed), []
    async with client.session() as session:

        async def send(request):
            began = time.perf_counter()
            await client.send(session, rng.choice(started), request)
            seconds.append(time.perf_counter() - began)

        def cpu_s():
            return sum(meter.cpu_s(each.pid) for each in started), meter.cpu_s(valkey.process.pid)

        await play(workload.conversations(CHAT, 2000, CLIENTS, f"warm-up {seed}"), send, CLIENTS)
        load = workload.conversations(CHAT, *size, seed)
        await asyncio.sleep(0.5)
        before = cpu_s()
        await play(load, send, CLIENTS)
        await asyncio.sleep(0.5)  # for the ledger
        cpu_us = [
            (end - start) * 1e6 / sum(map(len, load)) for start, end in zip(before, cpu_s(), strict=True)
        ]
        seconds.clear()
        await play(workload.conversations(CHAT, size[0], size[1] // 4, f"alone {seed}"), send, 1)
    return *cpu_us, 1e6 * median(seconds), 1e6 * quantiles(seconds, n=100)[-1]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    seeds = range(parser.parse_args().repeats)
    if reason := servers.why_unavailable():
        sys.exit(reason)
    hits = table("Gateways", "Hit rate", "Share of one gateway's")
    costs = table("Gateways, prompt", "Gateways' CPU µs", "Valkey's CPU µs", "Latency µs", "p99 µs")
    with servers.running(servers.Valkey) as valkey, mock.upstreams(HOSTS) as urls:
        rates = {}
        for name, (count, shared) in SETUPS.items():
            state = valkey if shared else None
            rates[name] = median(uvloop.run(hit_rate(count, state, seed)) for seed in seeds)
            hits.add_row(name, f"{rates[name]:.1%}", f"{rates[name] / rates['One gateway']:.3f}")
            with gateways(urls, count, state) as started:
                for label, size in SIZES.items():
                    runs = [uvloop.run(cost(started, valkey, size, f"{name} {seed}")) for seed in seeds]
                    costs.add_row(
                        f"{name}, {label}", *(f"{median(each):,.0f}" for each in zip(*runs, strict=True))
                    )
    console().print(
        hits, "Simulated hosts. Target: three on Valkey reach 0.97.", "", costs, "Medians.", sep="\n"
    )


if __name__ == "__main__":
    main()
