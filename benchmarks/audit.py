"""How often `warmlane audit` is right about simulated hosts with noisy latency.

Each host draws its verdict's fault, and at random its wire format, block size, minimum, warm-up, speed-up
(2 to 10 times), log-normal noise (sigma 0.05 to 0.3), stalls, drift and failures. Probes go over real HTTP;
time is simulated. The `inconclusive` hosts get a cap of six requests.
"""

import argparse
import asyncio
import json
import sys
from collections import Counter
from statistics import median

from rich.console import Console
from rich.table import Table

from tests.audit.hosts import VERDICTS, outcome

TARGET = 0.95


async def measure(seeds):
    results = {seed: await outcome(seed) for seed in seeds}
    by_truth = {}
    for truth in VERDICTS:
        found = [findings for case, findings in results.values() if case.truth == truth]
        by_truth[truth] = {
            "hosts": len(found),
            "verdicts": Counter(each.verdict for each in found),
            "median_requests": median(each.requests for each in found) if found else None,
        }
    wrong = [seed for seed, (case, findings) in results.items() if findings.verdict != case.truth]
    uncached = [findings for case, findings in results.values() if case.host.automatic is None]
    return {
        "hosts": len(results),
        "right_share": 1 - len(wrong) / len(results),
        "delivered_without_a_cache": sum(each.verdict == "delivered" for each in uncached),
        "wrong_seeds": wrong,
        "by_truth": by_truth,
    }


def show(result):
    table = Table("Truth", "Hosts", "Right", "Taken for", "Median requests")
    for truth, row in result["by_truth"].items():
        others = ", ".join(f"{n} {verdict}" for verdict, n in row["verdicts"].items() if verdict != truth)
        table.add_row(
            truth, str(row["hosts"]), str(row["verdicts"][truth]), others, str(row["median_requests"])
        )
    Console().print(table)
    print(f"Right about {result['right_share']:.1%} of {result['hosts']} simulated hosts.")
    print(f"Called delivered without a cache: {result['delivered_without_a_cache']}.")
    print(f"Wrong on seeds: {result['wrong_seeds']}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=100_000)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    result = asyncio.run(measure(range(args.first_seed, args.first_seed + args.hosts)))
    print(json.dumps(result, indent=2)) if args.json else show(result)
    sys.exit(result["right_share"] < TARGET or result["delivered_without_a_cache"] > 0)


if __name__ == "__main__":
    main()
