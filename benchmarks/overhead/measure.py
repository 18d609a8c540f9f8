"""Run the cases. Every repeat starts fresh gateways, which then take turns at each case."""

import sys
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import cache

from benchmarks.harness import client, gateways
from benchmarks.harness.formats import FORMATS
from benchmarks.overhead import meter
from benchmarks.overhead.cases import STREAM, Case

SLOW = "litellm"  # gets the light load
STREAM_ONCE = ("vllm-router", "litellm")  # streams take long, and no target depends on theirs


@dataclass
class Samples:
    """One gateway's figures from all repeats."""

    cpu_us: dict[Case, list[float]] = field(default_factory=lambda: defaultdict(list))
    failures: dict[Case, client.BadReply] = field(default_factory=dict)
    start_s: list[float] = field(default_factory=list)
    rss_mb: list[float] = field(default_factory=list)


async def cpu_s_for(session, gateway, load):
    rows, before = meter.ledger_rows(gateway), meter.cpu_s(gateway.pid)
    await client.send_all(session, gateway, load)
    await meter.settle(gateway, rows + sum(map(len, load)))
    return meter.cpu_s(gateway.pid) - before


class Repeat:
    def __init__(self, number, options, urls, samples, session, stack):
        self.number, self.options, self.urls, self.samples = number, options, urls, samples
        self.session, self.stack = session, stack
        self.running = {}
        self.warmed = set()

    async def gateway(self, name, format):
        """Start a gateway when it is first needed. Warmlane runs once for each provider."""
        options, provider = self.options, None
        pin = ["taskset", "--cpu-list", options.core]
        if name == "warmlane":
            provider = options.provider or ("gemini" if format == "gemini" else "vllm")
            launch = gateways.warmlane(self.urls, provider, options.model, [*pin, *options.wrap])
        else:
            launch, format = gateways.peer(name, options.peers, self.urls, pin), "chat"
        if (name, provider) not in self.running:
            started = time.perf_counter()
            serving = gateways.serving(launch, self.session, FORMATS[format])
            self.running[name, provider] = await self.stack.enter_async_context(serving)
            self.samples[name].start_s.append(time.perf_counter() - started)
            await meter.settle(self.running[name, provider], rows=1)
        return self.running[name, provider]

    async def measure(self, name, case, load):
        samples = self.samples[name]
        if case in samples.failures:
            return
        try:
            gateway = await self.gateway(name, case.format)
            if (name, case.format) not in self.warmed:  # lazy imports and new connections
                await cpu_s_for(self.session, gateway, Case(case.format, "1KB").load("warm-up", light=True))
                self.warmed.add((name, case.format))
            cpu_s = await cpu_s_for(self.session, gateway, load)
        except client.BadReply as error:
            samples.failures[case] = error
        else:
            samples.cpu_us[case].append(cpu_s * 1e6 / case.units(load))
            samples.rss_mb.append(meter.rss_mb(gateway.pid))

    async def run(self, cases):
        names = list(self.samples)
        first = self.number % len(names)
        stand_ins = set()
        for case in cases:
            print(f"repeat {self.number + 1}: {case.size} {case.variant}", file=sys.stderr)
            load = cache(lambda case, light: case.load(self.number, scale=self.options.scale, light=light))
            for name in names[first:] + names[:first]:
                if name in STREAM_ONCE and case.size == STREAM and self.number:
                    continue
                await self.measure(name, case, load(case, name == SLOW))
                # A peer's chat figure stands in for a case that it cannot serve.
                chat, failed = case.as_chat, name != "warmlane" and case in self.samples[name].failures
                if failed and chat not in cases and (name, chat) not in stand_ins:
                    stand_ins.add((name, chat))
                    await self.measure(name, chat, load(chat, name == SLOW))


async def measure(cases, options, urls):
    samples = {name: Samples() for name in options.gateways}
    for number in range(options.repeats):
        async with AsyncExitStack() as stack, client.session() as session:
            await Repeat(number, options, urls, samples, session, stack).run(cases)
    return samples
