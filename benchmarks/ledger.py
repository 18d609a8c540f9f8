"""Times the ledger: CPU for each row written, and `warmlane report` on a large ledger.

python benchmarks/ledger.py [--rows N]
"""

import argparse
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

from msgspec import structs

from warmlane.core.attempt import Attempt
from warmlane.core.money import Rates
from warmlane.ledger import Ledger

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


def fill(path, rows, period_s, batch_size, names=MANY):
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
            fill(path, rows, period_s, 5000)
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


if __name__ == "__main__":
    main()
