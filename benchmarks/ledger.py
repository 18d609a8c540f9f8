"""Times the ledger: CPU for each row written, then `warmlane report` and the dashboard on a large ledger.

python benchmarks/ledger.py [--rows N] [--postgres]
"""

import argparse
import asyncio
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import count, islice, product
from math import prod

import psutil
from aiohttp import ClientSession
from msgspec import json, structs
from sqlalchemy import text

from tests.support import servers
from warmlane import config
from warmlane.core.attempt import Attempt
from warmlane.core.money import Rates
from warmlane.core.story import Choice, Story
from warmlane.gateway.server import running
from warmlane.ledger import Ledger, rollups
from warmlane.ledger.database import Database
from warmlane.ledger.ledger import GATHER_S, GRACE_S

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
WITH RECURSIVE numbers(n) AS (
    SELECT CAST(0 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < :rows
),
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
    'request' || (10000000000000000 + n), 1, TRUE, 'request', :start + 1.0 * :period_s * n / :rows,
    'team-' || (r % 5), 'chat', 'model-' || (r / 5 % 6), 'model-' || (r / 5 % 6), 'vllm',
    'gpu-' || (r / 30 % 4), 'warm', '', TRUE, 'ok', 200, 0.3 + 1.2 * miss, 2.5, 0, size - 500,
    size, (size - 500) * (1 - miss), 0, 0, 300,
    size * 300 + 5850000 + (size - 500) * 2700 * miss, size * 3000 + 4500000, :rates, :story,
    cause, CASE WHEN cause = 'system_changed' THEN 'clock_time' END,
    CASE WHEN cause LIKE '%changed' THEN 'messages[' || (r / 4800 % 40) || '].content' END,
    nullif((size - 500) * miss, 0), nullif((size - 500) * 2700 * miss, 0)
FROM (SELECT *, CASE WHEN cause IS NULL THEN 0 ELSE 1 END AS miss FROM shaped) AS rows
"""
PAGES = (
    *(f"?range={name}" for name in ("hour", "day", "week", "month", "all")),
    "?range=all&model=model-1",
    "/requests?range=all",
    "/requests?range=all&cause=any",
    "/requests?range=all&cause=concurrent",
    f"/requests/request{10**16}",
)


def used_cpu_s():
    """By this process and all below it, the database server included."""
    time.sleep(0.1)  # the server's process for a closed connection is ending
    me = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (me, *me.children(recursive=True)))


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


def fill(location, rows, period_s, batch_size, names):
    """Returns the CPU seconds that the ledger took, on all threads."""
    ledger, source, used_s = Ledger(location), traffic(rows, period_s, names), 0.0
    while batch := list(islice(source, batch_size)):
        before = time.process_time()
        for attempt in batch:
            ledger.append(attempt)
        ledger.flush()
        used_s += time.process_time() - before
    ledger.close()
    return used_s


def fill_in_sql(location, rows, period_s):
    """Far quicker than `fill`. The rows fall in MANY groups, and the rollups are the ledger's own."""
    texts = {"rates": json.encode(RATES).decode(), "story": json.encode(STORY).decode()}
    with closing(Database(location)) as database:
        database.prepare()
        with database.writing(patience_s=3600) as connection:
            connection.execute(text(MANY_ROWS), {"rows": rows, "start": START, "period_s": period_s, **texts})
            rollups.add_after(connection, 0)
            if not database.backend.shared:
                return connection.scalar(
                    text("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
                )
            connection.execute(text("ANALYZE"))  # as autovacuum would
            return connection.scalar(text("SELECT pg_database_size(current_database())"))


async def time_pages(location, now):
    """Each page once, from a real gateway. The first also loads the dashboard's code."""
    settings = config.parse(f"server = {{ port = 0, ledger = '{location}', retention_days = 0 }}")
    async with running(settings, lambda: now) as gateway, ClientSession(raise_for_status=True) as http:
        await asyncio.sleep(2)  # it loads its price list as it starts
        for page in PAGES:
            cpu, wall = used_cpu_s(), time.perf_counter()
            async with http.get(f"{gateway.url}/dashboard{page}") as reply:
                await reply.read()
            wall_s, cpu_s = time.perf_counter() - wall, used_cpu_s() - cpu
            print(f"  /dashboard{page}: {wall_s:.2f} s ({cpu_s:.2f} s of CPU)")


def time_report(location, options):
    """Wall and CPU seconds of the best of three runs, process start included."""

    def run():
        cpu, wall = used_cpu_s(), time.perf_counter()
        command = [sys.executable, "-m", "warmlane", "report", "--ledger", location, *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - wall, used_cpu_s() - cpu

    return min(run() for _ in range(3))


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


@contextmanager
def new_ledgers(postgres):
    """Gives a function that names an empty one."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_DATA_HOME"] = folder
        if postgres:
            with servers.running(servers.Postgres) as server:
                yield server.new_database
        else:
            yield partial(next, (f"{folder}/{n}.db" for n in count()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--postgres", action="store_true", help="use a server on loopback, not files")
    arguments = parser.parse_args()
    with new_ledgers(arguments.postgres) as new_ledger:
        for names, per_s in product((FEW, MANY), (200, 3000)):
            batch_size = round(per_s * (GATHER_S + GRACE_S))
            cpu_s = fill(new_ledger(), 100 * batch_size, 100 * batch_size / per_s, batch_size, names)
            row_us = cpu_s / (100 * batch_size) * 1e6
            print(f"{per_s} requests/s over {prod(names)} groups: {row_us:.1f} µs of CPU a row")
        for name, period_s in (("a year", 365 * 86400), ("an hour", 3600), ("30 days", 30 * 86400)):
            size = fill_in_sql(location := new_ledger(), arguments.rows, period_s)
            print(f"{arguments.rows:,} rows over {name}: {size / 1e6:.0f} MB")
            ragged = ["--since", iso(START + 21.5), "--until", iso(START + period_s - 41.5)]
            cases = {
                "everything": [],
                "ragged period": ragged,
                "and a model": [*ragged, "--model", "model-1"],
            }
            for case, options in cases.items():
                wall_s, cpu_s = time_report(location, options)
                print(f"  report, {case}: {wall_s:.2f} s ({cpu_s:.2f} s of CPU)")
            asyncio.run(time_pages(location, START + period_s))


if __name__ == "__main__":
    main()
