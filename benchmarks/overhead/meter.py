"""The CPU time and memory of a gateway: every thread and every child. Linux only."""

import asyncio
import sqlite3
import time
from contextlib import closing, suppress

import psutil

from benchmarks.harness.client import BadReply

POLL_S = 0.02
IDLE_SHARE = 0.02
SETTLE_TIMEOUT_S = 10


def family(pid):
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def cpu_clock(pid):
    """The clock that clock_getcpuclockid(3) names. It counts nanoseconds, where /proc counts 10 ms ticks."""
    return ~pid << 3 | 2


def cpu_s(pid):
    total = 0.0
    for process in family(pid):
        with suppress(psutil.NoSuchProcess, OSError):
            ended = process.cpu_times()
            total += time.clock_gettime(cpu_clock(process.pid)) + ended.children_user + ended.children_system
    return total


def rss_mb(pid):
    return sum(process.memory_info().rss for process in family(pid)) / 1e6


def ledger_rows(gateway):
    if gateway.ledger is None:
        return 0
    with closing(sqlite3.connect(f"{gateway.ledger.as_uri()}?mode=ro", uri=True)) as connection:
        return connection.execute("SELECT count(*) FROM attempts").fetchone()[0]


async def settle(gateway, rows):
    """Wait out the work that trails the load: until a ledger holds `rows` rows, and the gateway is idle."""
    deadline = time.monotonic() + SETTLE_TIMEOUT_S
    while gateway.ledger and (missing := rows - ledger_rows(gateway)) > 0:
        if time.monotonic() > deadline:
            raise BadReply(f"the ledger lacks {missing} rows")
        await asyncio.sleep(POLL_S)
    while time.monotonic() < deadline:
        before = cpu_s(gateway.pid)
        await asyncio.sleep(POLL_S)
        if cpu_s(gateway.pid) - before < POLL_S * IDLE_SHARE:
            return
