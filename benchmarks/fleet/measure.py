"""One run: one policy, one setting and one seed, from empty caches."""

import asyncio
import os
import time
from collections import Counter
from dataclasses import dataclass
from statistics import fmean
from urllib.parse import urlsplit

import aiohttp
import psutil
import uvloop

from benchmarks.fleet import policies, workload
from benchmarks.fleet.client import Call, Client
from benchmarks.fleet.settings import TIME_SCALE
from benchmarks.overhead.meter import cpu_s
from tests.support import vllm

READY_TIMEOUT_S = 30
SETTLE_S = 0.5


@dataclass(frozen=True)
class Reading:
    at: float
    counters: Counter
    cpu_s: dict[str, float]


def run(policy, setting, seed, urls, sessions, options):
    for url in urls:
        vllm.reset_cache(url)
    users = [workload.user(sessions, seed, number) for number in range(setting.users)]
    with policies.start(policy, urls, setting.cache, options) as gateway:
        header = policies.SESSION_HEADERS.get(policy)
        return figures(*uvloop.run(load(gateway, header, urls, users, setting)))


async def load(gateway, session_header, urls, users, setting):
    """Each user's calls, and readings from both ends of the measured time."""
    calls = [[] for _ in users]
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as http:
        client = Client(http, gateway.url, session_header)
        await greet(client)
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(client.play(*each)) for each in zip(users, calls, strict=True)]
            await asyncio.sleep(setting.warmup_s)
            start = await asyncio.to_thread(read, gateway, urls)
            await asyncio.sleep(start.at + setting.measure_s - time.monotonic())
            end = await asyncio.to_thread(read, gateway, urls)
            for task in tasks:
                task.cancel()  # hanging up makes vLLM drop what is left
    return calls, start, end


async def greet(client):
    """Some gateways call themselves healthy before they know all of their replicas."""
    call = Call()
    try:
        await asyncio.wait_for(client.send(workload.greeting(), call), READY_TIMEOUT_S)
    except TimeoutError:
        raise RuntimeError(f"the gateway served no request: {dict(Counter(call.setbacks))}") from None
    await asyncio.sleep(SETTLE_S)


def read(gateway, urls):
    machine = psutil.cpu_times()
    busy_s = sum(machine) - machine.idle - machine.iowait
    cpu = {"machine": busy_s, "gateway": cpu_s(gateway.pid), "load": time.process_time()}
    cpu["vllm"] = sum(map(cpu_s, listeners(urls)))
    return Reading(time.monotonic(), vllm.counters(urls), cpu)


def listeners(urls):
    """The processes that serve these URLs, which another command may have started."""
    ports = {urlsplit(url).port for url in urls}
    sockets = (each for each in psutil.net_connections("tcp4") if each.status == psutil.CONN_LISTEN)
    return {each.pid for each in sockets if each.pid and each.laddr.port in ports}


def figures(users, start, end):
    """Waits are in trace seconds. One that is unfinished counts with its length so far."""

    def wait_s(call):
        return (min(call.first_token, end.at) - call.sent) * TIME_SCALE

    wall_s, counters = end.at - start.at, end.counters - start.counters
    calls = [call for user in users for call in user if call.sent < end.at]
    waits = sorted(wait_s(call) for call in calls if call.first_token > start.at) or [0]
    served = [sum(start.at < call.finished <= end.at for call in user) for user in users]
    return {
        "hit_rate": counters["cached"] / max(1, counters["prompt"]),
        "requests_per_s": sum(served) / wall_s,
        "ttft_mean_s": fmean(waits),
        "ttft_p50_s": waits[len(waits) // 2],
        "ttft_p90_s": waits[len(waits) * 9 // 10],
        "jain": sum(served) ** 2 / max(1, len(served) * sum(count**2 for count in served)),
        "preemptions": counters["preemptions"],
        # Shares of all the cores.
        **{f"cpu_{who}": (end.cpu_s[who] - s) / wall_s / os.cpu_count() for who, s in start.cpu_s.items()},
        # The rest cover the warm-up too.
        "longest_wait_s": max(map(wait_s, calls), default=0),
        "unserved": sum(all(call.finished > end.at for call in user) for user in users),
        "setbacks": Counter(setback for call in calls for setback in call.setbacks),
    }
