"""Times the ledger: CPU for each row written, then `warmlane report` and the dashboard on a large ledger.

python benchmarks/ledger.py [--rows N]
"""

import argparse
import asyncio
import random
import resource
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from itertools import islice, product
from math import prod
from pathlib import Path

from aiohttp import ClientSession
from msgspec import json, structs

from warmlane import config
from warmlane.core.attempt import Attempt
from warmlane.core.money import Rates
from warmlane.core.story import Choice, Story
from warmlane.gateway.server import running
from warmlane.ledger import Ledger, rollups

START = 1_750_000_000
FEW, MANY = (1, 1, 4), (5, 6, 4)  # tenants, models, upstreams
RATES = Rates(input=3, output=15, cache_read=0.3, cache_write=3.75, cache_write_long=6)
COMMON = dict.fromkeys(each.name for each in structs.fields(Attempt) if each.required) | {
    "number": 1,
    "final": True,
    "kind": "request",
    "format": "chat",
    "provider": "vllm",
    "reason": "warm",
    "edits": "",
    "streamed": True,
    "result": "ok",
    "status": 200,
    "ttft_s": 0.3,
    "duration_s": 2.5,
    "cache_write_tokens": 0,
    "long_write_tokens": 0,
    "output_tokens": 300,
    "rates": RATES,
}
STORY = Story(
    25_000, 2000, 5000, [(5000, None)], [Choice(f"gpu-{n}", 24_500, 3, 900, 0, False) for n in range(4)]
)
# A tenth of the rows miss, for four causes, two of which have 40 places. A fifth cause has only 40 rows.
MANY_ROWS = """
WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < :rows),
drawn AS (SELECT n, n * 48271 % 2147483647 * 48271 % 2147483647 AS r FROM numbers),
shaped AS (
    SELECT n, r, 1000 + r % 49001 AS size, CASE
        WHEN n % (:rows / 40) = 0 THEN 'concurrent'
        WHEN r / 120 % 40 = 0 THEN 'system_changed'
        WHEN r / 120 % 40 = 1 THEN 'history_changed'
        WHEN r / 120 % 40 = 2 THEN 'expired'
        WHEN r / 120 % 40 = 3 THEN 'upstream_missed'
    END AS cause FROM drawn
)
INSERT INTO attempts (
    request_id, number, final, kind, started_at, tenant, format, model, served_model, provider, upstream,
    reason, edits, streamed, result, status, ttft_s, duration_s, held_s, predicted_read_tokens,
    input_tokens, cache_read_tokens, cache_write_tokens, long_write_tokens, output_tokens,
    computed_nano_usd, no_cache_nano_usd, rates, story, cause, change, location, lost_tokens, lost_nano_usd
)
SELECT
    printf('%024x', n), 1, 1, 'request', :start + 1.0 * :period_s * n / :rows, 'team-' || (r % 5), 'chat',
    'model-' || (r / 5 % 6), 'model-' || (r / 5 % 6), 'vllm', 'gpu-' || (r / 30 % 4),
    'warm', '', 1, 'ok', 200, iif(cause IS NULL, 0.3, 1.5), 2.5, 0, size - 500,
    size, iif(cause IS NULL, size - 500, 0), 0, 0, 300,
    iif(cause IS NULL, size * 300 + 5850000, size * 3000 + 4500000), size * 3000 + 4500000, :rates, :story,
    cause, iif(cause = 'system_changed', 'clock_time', NULL),
    iif(cause LIKE '%changed', 'messages[' || (r / 4800 % 40) || '].content', NULL),
    iif(cause IS NULL, NULL, size - 500), iif(cause IS NULL, NULL, (size - 500) * 2700)
FROM shaped
"""
PAGES = (
    *(f"?range={name}" for name in ("hour", "day", "week", "month", "all")),
    "?range=all&model=model-1",
    "/requests?range=all",
    "/requests?range=all&cause=any",
    "/requests?range=all&cause=concurrent",
    f"/requests/{0:024x}",
)


def traffic(rows, period_s, names):
    """Evenly spread over the period, and over so many tenants, models and upstreams."""
    tenants, models, upstreams = names
    rng = random.Random(0)
    for index in range(rows):
        started_at = START + period_s * index / rows
        size, model = rng.randrange(1000, 50_000), f"model-{rng.randrange(models)}"
        fields = {
            "request_id": f"{int(started_at * 1000):012x}{rng.getrandbits(48):012x}",
            "started_at": started_at,
            "tenant": f"team-{rng.randrange(tenants)}",
            "model": model,
            "served_model": model,
            "upstream": f"gpu-{rng.randrange(upstreams)}",
            "predicted_read_tokens": size - 500,
            "input_tokens": size,
            "cache_read_tokens": size - 500,
            "computed_nano_usd": size * 300 + 5_850_000,
            "no_cache_nano_usd": size * 3000 + 4_500_000,
        }
        yield Attempt(**COMMON | fields)


def fill(path, rows, period_s, batch_size, names):
    """Returns the CPU seconds that the ledger took, on all threads."""
    ledger, source, cpu_s = Ledger(str(path)), traffic(rows, period_s, names), 0.0
    while batch := list(islice(source, batch_size)):
        before = time.process_time()
        for attempt in batch:
            ledger.append(attempt)
        ledger.flush()
        cpu_s += time.process_time() - before
    ledger.close()
    return cpu_s


def fill_in_sql(path, rows, period_s):
    """Far quicker than `fill`. The rows fall in MANY groups, and the rollups are the ledger's own."""
    ledger = Ledger(str(path))
    texts = {"rates": json.encode(RATES).decode(), "story": json.encode(STORY).decode()}
    with ledger.transaction() as connection:
        connection.exec_driver_sql(MANY_ROWS, {"rows": rows, "start": START, "period_s": period_s, **texts})
        rollups.add_after(connection, 0)
    ledger.close()


async def time_pages(path, now):
    """Each page once, from a real gateway. The first also loads the dashboard's code."""
    settings = config.parse(f"server = {{ port = 0, ledger = '{path}' }}")
    async with running(settings, lambda: now) as gateway, ClientSession(raise_for_status=True) as http:
        await asyncio.sleep(2)  # it loads its price list as it starts
        for page in PAGES:
            wall, cpu = time.perf_counter(), time.process_time()
            async with http.get(f"{gateway.url}/dashboard{page}") as reply:
                await reply.read()
            wall_s, cpu_s = time.perf_counter() - wall, time.process_time() - cpu
            print(f"  /dashboard{page}: {wall_s:.2f} s ({cpu_s:.2f} s of CPU)")


def time_report(path, options):
    """Wall and CPU seconds of the best of three runs, process start included."""

    def run():
        wall, cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [sys.executable, "-m", "warmlane", "report", "--ledger", str(path), *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - wall, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu

    return min(run() for _ in range(3))


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        for names, per_s in product((FEW, MANY), (200, 3000)):
            batch_size = per_s // 5
            cpu_s = fill(Path(folder, f"{names}{per_s}.db"), 100 * batch_size, 20, batch_size, names)
            row_us = cpu_s / (100 * batch_size) * 1e6
            print(f"{per_s} requests/s over {prod(names)} groups: {row_us:.1f} µs of CPU a row")
        for name, period_s in (("an hour", 3600), ("30 days", 30 * 86400), ("a year", 365 * 86400)):
            path = Path(folder, f"{period_s}.db")
            fill_in_sql(path, rows, period_s)
            print(f"{rows:,} rows over {name}: {path.stat().st_size / 1e6:.0f} MB")
            ragged = ["--since", iso(START + 21.5), "--until", iso(START + period_s - 41.5)]
            cases = {
                "everything": [],
                "ragged period": ragged,
                "and a model": [*ragged, "--model", "model-1"],
            }
            for case, options in cases.items():
                wall_s, cpu_s = time_report(path, options)
                print(f"  report, {case}: {wall_s:.2f} s ({cpu_s:.2f} s of CPU)")
            asyncio.run(time_pages(path, START + period_s))


if __name__ == "__main__":
    main()
