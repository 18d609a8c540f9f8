"""Every routing policy on five simulated fleets of 8 replicas, and Warmlane against its targets."""

import argparse
from dataclasses import replace
from functools import cache
from statistics import fmean

from msgspec.structs import astuple

from benchmarks import traces
from warmlane.cli.replay_text import HEADINGS, cells
from warmlane.cli.tables import console, table
from warmlane.replay.fleet import POLICIES, Figures, Setup
from warmlane.replay.sweep import compare

SETTINGS = {
    "chat 0.6M, x2": ("chat", Setup(speed=2)),
    "chat 2.4M, x2.5": ("chat", Setup(speed=2.5, cache_tokens=2_400_000)),
    "synthetic 0.6M, x1.8": ("synthetic", Setup(speed=1.8)),
    "agent 0.6M, 50 users": ("agent", Setup(users=50)),
    "agent 2.4M, 190 users": ("agent", Setup(users=190, cache_tokens=2_400_000)),
}
TARGETS = ("Hits / pooled", "TTFT / llm-d sticky", "TTFT / best smg")  # of `smg` and `sglang`


@cache
def load(name):
    return traces.recording(name).trace()


def mean(runs):
    columns = zip(*map(astuple, runs), strict=True)
    return Figures(*(None if None in column else fmean(column) for column in columns))


def ratios(figures, name):
    ours = figures["warmlane"]
    hits = ours.hit_rate / figures["pooled"].hit_rate
    sticky = ours.ttft_mean_s / figures["llm_d_sticky"].ttft_mean_s
    smg = ours.ttft_mean_s / min(figures[peer].ttft_mean_s for peer in ("smg", "sglang"))
    checks = (hits, hits >= 0.95), (sticky, sticky <= 0.9), (smg, smg <= 0.4 or name != "chat")
    return [f"{'' if met else 'MISSED '}{ratio:.3f}" for ratio, met in checks]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3], metavar="N")
    parser.add_argument("--only", default="", help="run the settings whose name holds this")
    options = parser.parse_args()
    summary, out = table("Simulated", *TARGETS), console()
    for label, (name, setup) in SETTINGS.items():
        if options.only not in label:
            continue
        seeds = options.seeds
        runs = [compare(load(name), list(POLICIES), replace(setup, seed=seed)) for seed in seeds]
        figures = {policy: mean([run[policy] for run in runs]) for policy in runs[0]}
        grid = table("Policy", *HEADINGS)
        for policy, each in figures.items():
            grid.add_row(policy, *cells(each))
        out.print(f"{label}: simulated, mean over {len(seeds)} seed(s)", grid, "", sep="\n")
        summary.add_row(label, *ratios(figures, name))
    out.print(summary, "Targets: at least 0.95, at most 0.90, and on chat at most 0.40.", sep="\n")


if __name__ == "__main__":
    main()
