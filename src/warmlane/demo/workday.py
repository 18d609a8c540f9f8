"""A gateway that has served a simulated day, faults included, for the dashboard to show."""

import random
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Any

from aiohttp import ClientSession

from warmlane import config, sim
from warmlane.demo.stage import conversation, gateway, post, text, timed
from warmlane.gateway.server import Gateway

HOURS, SESSIONS = 23, 70
CLAUDE, OPEN_MODEL, GEMINI = "claude-sonnet-4-6", "open-model", "gemini-2.5-flash"
CONFIG = """
providers.anthropic.url = "{0}"
providers.gemini.url = "{1}"

[upstreams.alder]
provider = "openai-compatible"
url = "{2}"
prices = {{ input = 1.0, cache_read = 0.1, output = 3 }}

[upstreams.dogwood]
provider = "openai-compatible"
url = "{3}"
prices = {{ input = 0.8, cache_read = 0.08, output = 3 }}
"""

Sent = tuple[float, str, dict[str, Any]]  # time, path, body


@asynccontextmanager
async def after_a_day(http: ClientSession, port: int) -> AsyncIterator[Gateway]:
    clock = sim.Clock(time.time() - HOURS * 3600)
    hosts = [
        timed(sim.presets.anthropic(CLAUDE), clock),
        timed(sim.presets.gemini(GEMINI), clock),
        timed(sim.presets.reseller(), clock),
        timed(sim.presets.reseller(prices=sim.Prices(0.8, 3), discounts=False), clock),
    ]
    async with (
        sim.serve_all(*hosts) as urls,
        gateway(config.parse(CONFIG.format(*urls)), clock, port) as ours,
    ):
        for at, path, body in sorted(_traffic(clock.now), key=lambda sent: sent[0]):
            clock.now = max(clock.now, at)
            await post(http, ours.url + path, body)
        clock.now = time.time()
        ours.services.explanations.drain()
        await ours.services.raise_alerts()
        ours.services.ledger.flush()
        yield ours


def _traffic(start: float) -> list[Sent]:
    rng, sent = random.Random(2), list[Sent]()
    tools = [
        {"name": f"tool_{n}", "description": text(300, n), "input_schema": {"type": "object"}}
        for n in range(8)
    ]
    # Somebody rents a cache, and forgets it.
    contents = [{"parts": [{"text": text(90_000, 0)}]}]
    forgotten = {"model": f"models/{GEMINI}", "ttl": "43200s", "contents": contents}
    sent.append((start + (HOURS - 2) * 3600, "/gemini/v1beta/cachedContents", forgotten))
    for name in range(SESSIONS):
        # A release late in the day puts the time in the system prompt.
        at, late = start + HOURS * 3600 * name / SESSIONS, name > SESSIONS * 0.85
        fault = "clock" if late else rng.choice(["tools", "pause", *[None] * 7])
        for turn in range(1, rng.randint(5, 10)):
            at += rng.uniform(4000, 4400) if fault == "pause" and turn == 4 else rng.uniform(5, 60)
            stamp = (
                f"The time is {datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S}.\n"
                if fault == "clock"
                else ""
            )
            system, messages = stamp + text(3000, "system"), conversation(name, turn, 8000)
            if name % 3:
                order = rng.sample(tools, len(tools)) if fault == "tools" else tools
                body = {
                    "model": CLAUDE,
                    "max_tokens": 500,
                    "tools": order,
                    "system": system,
                    "messages": messages,
                }
                sent.append((at, "/anthropic/v1/messages", body))
            else:
                body = {"model": OPEN_MODEL, "messages": [{"role": "system", "content": system}, *messages]}
                sent.append((at, "/v1/chat/completions", body))
    return sent
