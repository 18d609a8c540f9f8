"""Simulated hosts whose latency moves the clock, a gateway, and the traffic that is sent to them."""

import random
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, fields
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any

from aiohttp import ClientSession
from msgspec.structs import replace

from warmlane import sim
from warmlane.config import Config, ServerConfig
from warmlane.gateway.server import Gateway, running

WORDS = ("cache", "warm", "prefix", "token", "lane", "route", "model", "reply", "turn", "host", "price")


@dataclass(kw_only=True, eq=False)
class TimedHost(sim.Host):
    """Answers at once, and moves the clock by the time that it would have taken."""

    def run(self, prompt: sim.Prompt, now: float, output: int = 0) -> sim.Result:
        result = super().run(prompt, now, output)
        assert isinstance(self.clock, sim.Clock)
        self.clock.advance(result.first_byte_s)
        return result


def timed(host: sim.Host, clock: sim.Clock) -> TimedHost:
    settings = {each.name: getattr(host, each.name) for each in fields(host) if each.init}
    settings.update(clock=clock, sleeps=False, base_s=0.15, per_token_s=1e-4)
    return TimedHost(**settings)


@asynccontextmanager
async def gateway(config: Config, clock: sim.Clock, port: int = 0) -> AsyncIterator[Gateway]:
    """The real one, with a ledger that is thrown away."""
    with TemporaryDirectory() as folder:
        server = ServerConfig(port=port, ledger=f"{folder}/ledger.db")
        async with running(replace(config, server=server), clock) as started:
            yield started


@cache  # each turn repeats the whole conversation
def text(tokens: int, seed: Hashable) -> str:
    return " ".join(random.Random(str(seed)).choices(WORDS, k=tokens))[: 4 * tokens]


def conversation(name: Hashable, turns: int, opening_tokens: int = 6000) -> list[dict[str, str]]:
    """The messages of a coding session that starts by reading some files."""
    messages = [{"role": "user", "content": text(opening_tokens, name)}]
    for turn in range(1, turns):
        messages.append({"role": "assistant", "content": text(60, (name, turn, "reply"))})
        messages.append({"role": "user", "content": text(500, (name, turn))})
    return messages


async def post(http: ClientSession, url: str, body: dict[str, Any]) -> None:
    streamed = {"stream": True} if "messages" in body else {}
    async with http.post(url, json=body | streamed, raise_for_status=True) as reply:
        await reply.read()
