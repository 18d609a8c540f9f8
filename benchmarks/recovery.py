"""Kill, restart and add a real vLLM replica under moderate load, and time the hit rate's return.

Warm conversations do not move, so new users arrive with the added replica, which should take its share.
"""

import argparse
import asyncio
import os
import signal
import tempfile
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import aiohttp
import psutil

from benchmarks.fleet import workload
from benchmarks.fleet.replicas import FLAGS
from benchmarks.fleet.settings import CACHE_BLOCKS
from tests.support import processes, vllm
from tests.support.gateway import CHAT, pool

USERS, NEWCOMERS, WINDOW_S, WATCH_S, TARGET = 16, 6, 10, 25, 0.9
RELOAD_S = 0.5


async def play(http, url, requests, replies, failures, served_by):
    for request in requests:
        await asyncio.sleep(request.pause_s)
        reply = None
        try:
            async with http.post(url + CHAT, data=request.body) as reply:
                cached = (await reply.read()).partition(b'"cached_tokens":')[2]
                if reply.status != 200:
                    failures.append("unanswered")
                elif cached:
                    served_by.append(reply.headers["x-warmlane-upstream"])
                    replies.append(
                        (time.monotonic(), int(cached.split(b"}")[0].split(b",")[0]), request.prompt_tokens)
                    )
        except aiohttp.ClientError:
            failures.append("cut in mid-reply" if reply else "unanswered")


def recovered_after(replies, began):
    """The end of the first window after the event that hits enough, and its hit rate."""
    for start in count():
        window = [each[1:] for each in replies if 0 <= each[0] - began - start < WINDOW_S]
        if began + start + WINDOW_S > time.monotonic():
            return None
        if window and (rate := sum(hit for hit, _ in window) / sum(tokens for _, tokens in window)) >= TARGET:
            return start + WINDOW_S, rate
    return None


async def measure(stack, config):
    def replica(port=None):
        return stack.enter_context(
            vllm.server(blocks=CACHE_BLOCKS["2.4M"], flags=FLAGS, worker="FleetWorker", port=port)
        )

    def kill():
        for process in (parent := psutil.Process(second.pid), *parent.children(recursive=True)):
            process.kill()

    def add():
        config.write_text(pool("vllm", [first, second, third]))
        os.kill(gateway.pid, signal.SIGHUP)

    first, second, third = await asyncio.gather(*(asyncio.to_thread(replica) for _ in range(3)))
    config.write_text(pool("vllm", [first, second]))
    gateway = stack.enter_context(processes.serve("--config", config))
    events = {
        "start": lambda: None,
        "killed": kill,
        "restarted": lambda: replica(int(second.url.rpartition(":")[2])),
        "added": add,
    }
    sessions, replies, failures, load = workload.sessions(), [], [], []
    async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as http:

        def join(numbers):
            served_by, users = [], (workload.user(sessions, 1, number) for number in numbers)
            load.extend(
                asyncio.create_task(play(http, gateway.url, each, replies, failures, served_by))
                for each in users
            )
            return served_by

        join(range(USERS))
        for name, event in events.items():
            await asyncio.to_thread(event)
            if event is add:
                await asyncio.sleep(RELOAD_S)
                newcomers = join(range(USERS, USERS + NEWCOMERS))
            began, before = time.monotonic(), len(replies)
            await asyncio.sleep(WATCH_S)
            while not (found := recovered_after(replies, began)) and time.monotonic() - began < 60:
                await asyncio.sleep(1)
            verdict = f"{found[1]:.0%} hits in the {WINDOW_S} s up to second {found[0]}" if found else "MISS"
            print(
                f"{name}: {verdict}; {len(replies) - before} replies; failed: {failures or 'none'}",
                flush=True,
            )
            failures.clear()
        for user in load:
            user.cancel()
        await asyncio.gather(*load, return_exceptions=True)
    taken = sum(name.endswith(third.url.removeprefix("http://")) for name in newcomers)
    verdict = "" if newcomers and 3 * taken >= len(newcomers) else "MISS: "
    print(f"{verdict}the added replica served {taken} of the newcomers' {len(newcomers)} requests")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recovery", description=__doc__)
    parser.parse_args()
    if reason := vllm.why_unavailable():
        parser.error(reason)
    with ExitStack() as stack:
        asyncio.run(measure(stack, Path(stack.enter_context(tempfile.TemporaryDirectory()), "warmlane.toml")))


if __name__ == "__main__":
    main()
