"""Two gateways under load and injected faults. Exits with 1 if anything that must hold does not."""

import argparse
import sys
from collections import Counter
from pathlib import Path

import uvloop

from benchmarks.soak import checks
from benchmarks.soak.clients import HABITS
from benchmarks.soak.hosts import FAULTS
from benchmarks.soak.run import Settings, soak

FULL_MINUTES = 20
FULL_REQUESTS = 200_000
SAMPLES_SHOWN = 20
EXAMPLES = 3


def full_run_violations(result):
    expected = [f"host: {name}" for name in FAULTS] + [f"client: {name}" for name in HABITS]
    requests = sum(entry.outcome == "ok" for entry in result.book.entries)
    return {
        f"at least {FULL_REQUESTS:,} requests succeed": [requests] * (requests < FULL_REQUESTS),
        "memory is flat": list(checks.memory_growth(result.memory_mb)),
        "every kind of fault strikes": [name for name in expected if not result.book.injected[name]],
    }


def listed(counts):
    return ", ".join(f"{name} {count:,}" for name, count in Counter(counts).most_common()) or "none"


def show(result):
    book, audit, memory = result.book, result.audit, result.memory_mb
    print(f"{len(book.entries):,} requests in {result.seconds:.0f} s")
    print(f"Clients saw: {listed(entry.outcome for entry in book.entries)}")
    print("\nFaults injected")
    for name, count in sorted(book.injected.items()):
        print(f"  {count:7,}  {name}")
    print(f"\nLedger rows: {listed(audit.results)}")
    print(f"Completed, by the hosts:  {listed(audit.hosts_total)}")
    print(f"Completed, by the ledger: {listed(audit.ledger_total)}")
    print(f"Lost to kill -9:          {listed(audit.lost_total)}")
    print(f"The oldest of those had ended {1000 * audit.oldest_loss_s:.0f} ms before the kill")
    step = max(1, len(memory) // SAMPLES_SHOWN)
    print(f"\nRSS in MB of the gateway that is never stopped, every {step} s")
    print(" ", *(round(mb) for mb in memory[::step]), "\n")
    for name, violations in result.violations.items():
        print(f"FAILED ({len(violations)} times)" if violations else "holds ", name)
        for violation in violations[:EXAMPLES]:
            print(f"         {violation}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=FULL_MINUTES)
    parser.add_argument("--embedded", action="store_true", help="SQLite alone: no Valkey or PostgreSQL")
    parser.add_argument("--rate", type=float, default=Settings.rate, help="requests a second")
    parser.add_argument("--log", type=Path, help="a file for the gateways' logs")
    options = parser.parse_args()
    result = uvloop.run(soak(Settings(60 * options.minutes, options.embedded, options.rate)))
    if options.minutes >= FULL_MINUTES:
        result.violations |= full_run_violations(result)
    show(result)
    if options.minutes < FULL_MINUTES:
        print(f"Only a run of {FULL_MINUTES} minutes is judged on its count, its memory and its coverage.")
    if options.log:
        options.log.write_text("".join(result.log))
    sys.exit(any(result.violations.values()))


if __name__ == "__main__":
    main()
