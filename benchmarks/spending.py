"""The input bill of whole traces at a simulated host that charges for cache writes, under each policy.

These are the figures of `warmlane replay TRACE --provider anthropic --model MODEL`, at one day's prices.
"""

import argparse

from rich.console import Console
from rich.table import Table

from benchmarks import traces
from warmlane.catalog import Catalog
from warmlane.replay.bill import Bills
from warmlane.replay.market import Offer

MODEL = "claude-sonnet-4-6"  # write 1.25 or 2, read 0.1, minimum 1,024 tokens
START = 1_799_024_400.0
POLICIES = {
    "no caching": "no_caching",
    "system only, 5 min": "system_5m",
    "last message, 5 min": "last_message_5m",
    "last message, 1 h": "last_message_1h",
    "Warmlane, defaults": "warmlane",
    "Warmlane, keep-alive allowed": "warmlane_keep_alive",
    "clairvoyant bound": "clairvoyant",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", nargs="+", choices=traces.FILES, default=list(traces.FILES))
    parser.add_argument("--only", default="", help="run the policies whose name holds this")
    options = parser.parse_args()
    offer = Offer(Catalog().provider("anthropic"), MODEL, START)
    loaded = [Bills(traces.recording(name), offer, START).policies() for name in options.traces]
    table = Table("", *options.traces, title="Simulated input bill; no caching = 1")
    for label, name in POLICIES.items():
        if options.only in label:
            table.add_row(label, *(f"{policies[name]().input_cost_ratio:.3f}" for policies in loaded))
    Console().print(table)


if __name__ == "__main__":
    main()
