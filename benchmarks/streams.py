"""The memory of many open streams, and how quickly hostile bodies are refused under a cap on memory."""

import argparse
import asyncio
import resource
import sys
import time
from collections import Counter
from contextlib import suppress

import aiohttp
import psutil
import uvloop

from benchmarks.soak.bodies import MB, hostile
from benchmarks.soak.book import Book
from benchmarks.soak.clients import clients
from benchmarks.soak.hosts import EVENTS, LENGTH, hosts, token
from tests.support.gateway import CHAT, chat, words
from tests.support.processes import HOST, serve

STREAMS = 2000
PROMPT_TOKENS = 5000  # 20 KB
MAX_RSS_MB = 400
CAP_MB = 1024
MAX_REFUSAL_S = 1
AT_ONCE = 16


def peak_rss_mb(pid):
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


async def trickle(reader, writer):
    with suppress(ConnectionError):
        await reader.readexactly(int(LENGTH.search(await reader.readuntil(b"\r\n\r\n"))[1]))
        writer.write(EVENTS)
        while not reader.at_eof():
            writer.write(token(b"word"))
            await asyncio.sleep(1)
    writer.close()


async def open_streams(provider, count):
    host = await asyncio.start_server(trickle, HOST, 0, backlog=4096)
    url = f"http://{HOST}:{host.sockets[0].getsockname()[1]}/v1"
    with serve("--upstream", f"{provider}={url}") as gateway:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            bodies = (chat(words(PROMPT_TOKENS, seed), stream=True) for seed in range(count))
            replies = await asyncio.gather(*(session.post(gateway.url + CHAT, json=body) for body in bodies))
            for _ in range(5):  # each is alive, and goes on
                events = await asyncio.gather(*(reply.content.readuntil(b"\n\n") for reply in replies))
            flowing, peak_mb = sum(b"word" in event for event in events), peak_rss_mb(gateway.pid)
            for reply in replies:
                reply.close()
    host.close()
    print(f"{flowing:,} open streams with 20 KB prompts to {provider}: peak RSS {peak_mb:.0f} MB")
    return flowing == count and peak_mb < MAX_RSS_MB


async def refusal(port, body, coding):
    """The status, and the seconds from the request's first byte."""
    reader, writer = await asyncio.open_connection(HOST, port)
    head = (
        f"POST {CHAT} HTTP/1.1\r\nHost: {HOST}\r\nContent-Encoding: {coding}\r\nContent-Length: {len(body)}"
    )
    began_at = time.monotonic()
    writer.write(f"{head}\r\n\r\n".encode())
    writer.write(body)
    status = int((await reader.readline()).split()[1])
    writer.transport.abort()
    return status, time.monotonic() - began_at


async def refusals():
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (CAP_MB * MB, CAP_MB * MB))

    book, passed = Book(), True
    async with hosts(book, 1) as [host]:
        with serve("--upstream", f"openai-compatible={host.url}", preexec_fn=cap) as gateway:
            port, process = int(gateway.url.rpartition(":")[2]), psutil.Process(gateway.pid)
            print(f"\nWith the address space capped at {CAP_MB} MB; 60 MB each, and bombs of 1 GB")
            print(f"{'body':26} at once  slowest  gateway CPU  slowest other  statuses")
            async with clients(book, [gateway.url], 3) as users:
                await users.ask(0)
                for name, make in hostile(60, 1024).items():
                    body, coding = make()
                    for count in (1, AT_ONCE):
                        cpu_s, others = sum(process.cpu_times()[:2]), []
                        burst = asyncio.gather(*(refusal(port, body, coding) for _ in range(count)))
                        while not burst.done():
                            others.append(await users.ask(0))
                            await asyncio.sleep(0.01)
                        statuses, times = zip(*burst.result(), strict=True)
                        cpu_s = sum(process.cpu_times()[:2]) - cpu_s
                        other_s = max(each.ended_at - each.began_at for each in others)
                        figures = f"{count:7} {max(times):6.2f} s {cpu_s:10.2f} s {other_s:12.2f} s"
                        print(f"{name:26} {figures}  {dict(Counter(statuses))}")
                        passed &= set(statuses) <= {400, 413, 503} and max(times) < MAX_REFUSAL_S
            outcomes = Counter(entry.outcome for entry in book.entries)
            print(f"Other requests: {dict(outcomes)}. Peak RSS {peak_rss_mb(gateway.pid):.0f} MB")
    return passed and set(outcomes) == {"ok"}


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=STREAMS)
    count = parser.parse_args().streams
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))  # a stream takes two files, here and there
    return all([await open_streams("openai-compatible", count), await refusals()])


if __name__ == "__main__":
    sys.exit(not uvloop.run(main()))
