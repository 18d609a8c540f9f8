"""Each story sends the same requests twice, to fresh hosts: scattered, then through the gateway."""

import random
from collections.abc import Sequence
from statistics import fmean

from aiohttp import ClientSession
from msgspec import Struct

from warmlane import sim
from warmlane.config import Config, UpstreamConfig
from warmlane.demo.stage import conversation, gateway, post, text, timed

CONVERSATIONS, TURNS, HOSTS = 16, 6, 4
CALLS = 6
MODEL = "demo/open-model"
# Invented: a name, the list price, the read factor, and whether the cache ever hits.
SELLERS = (
    ("Alder", 0.6, 0.1, True),
    ("Birch", 0.7, 0.2, True),
    ("Cedar", 0.8, 0.5, True),
    ("Dogwood", 0.65, 0.1, False),
)


class Tally(Struct):
    hit_rate: float
    cost_usd: float
    ttft_mean_s: float
    requests_by_host: list[int]


class Served(Struct):
    host: str
    read_tokens: int
    cost_usd: float


def _only(upstream: UpstreamConfig) -> Config:
    return Config(upstreams={"demo": upstream})


async def replicas(http: ClientSession, *, warmlane: bool) -> Tally:
    """Conversations that share a system prompt, over hosts that do not share a cache."""
    clock, rng = sim.Clock(), random.Random(1)
    hosts = [timed(sim.presets.reseller(), clock) for _ in range(HOSTS)]
    system = {"role": "system", "content": text(2000, "system")}
    async with (
        sim.serve_all(*hosts) as urls,
        gateway(_only(UpstreamConfig(provider="openai-compatible", urls=tuple(urls))), clock) as ours,
    ):
        for turn in range(1, TURNS + 1):
            for name in range(CONVERSATIONS):
                body = {"model": MODEL, "messages": [system, *conversation(name, turn)]}
                await post(http, f"{ours.url if warmlane else rng.choice(urls)}/v1/chat/completions", body)
    return _tally(hosts)


async def router(http: ClientSession, *, warmlane: bool) -> list[Served]:
    """One prompt, several times, through a router that sells it from several hosts."""
    clock = sim.Clock()
    endpoints = [
        sim.Endpoint(
            sim.presets.reseller(prices=sim.Prices(price, 2, read), hit_share=float(hits), clock=clock),
            name.lower(),
            name,
        )
        for name, price, read, hits in SELLERS
    ]
    site = sim.Router(models={MODEL: endpoints}, sticky_s=0, clock=clock)
    async with (
        sim.serve(site) as direct,
        gateway(_only(UpstreamConfig(provider="openrouter", url=direct)), clock) as ours,
    ):
        for _ in range(CALLS):
            await post(
                http,
                f"{ours.url if warmlane else direct}/api/v1/chat/completions",
                {"model": MODEL, "messages": conversation(0, 1, 20_000)},
            )
            clock.advance(5)
    return [Served(call.provider, call.usage.read, call.cost_usd) for call in site.calls if call.provider]


def _tally(hosts: Sequence[sim.Host]) -> Tally:
    calls = [call for host in hosts for call in host.calls]
    return Tally(
        hit_rate=sum(call.usage.read for call in calls) / sum(call.usage.input for call in calls),
        cost_usd=sum(call.cost_usd for call in calls),
        ttft_mean_s=fmean(call.first_byte_s for call in calls),
        requests_by_host=[len(host.calls) for host in hosts],
    )
