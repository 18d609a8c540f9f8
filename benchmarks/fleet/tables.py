"""Results, for a person."""

from collections import Counter
from statistics import fmean

from rich.console import Console

from benchmarks.fleet import policies, results
from benchmarks.fleet.settings import REPLICAS, SETTINGS, TIME_SCALE
from benchmarks.overhead.tables import VERDICTS, table

COLUMNS = {
    "hit": "{hit_rate:.0%}",
    "req/s": "{requests_per_s:.2f}",
    "TTFT mean/p50/p90": "{ttft_mean_s:.1f}/{ttft_p50_s:.1f}/{ttft_p90_s:.1f}",
    "longest": "{longest_wait_s:.0f}",
    "unserved": "{unserved:.2g}",
    "Jain": "{jain:.2f}",
    "CPU all/vLLM/gateway/load": "{cpu_machine:.0%}/{cpu_vllm:.0%}/{cpu_gateway:.0%}/{cpu_load:.0%}",
}
MIN_WIDTH = 120
BUSY_MACHINE = 0.8
REPLAY_GAP = 10
LEGEND = f"""\
Means over seeds. Requests are per second on the wall; waits are in trace seconds, {TIME_SCALE} to each of
those, with unfinished waits included. The longest wait and unserved users cover the warm-up too.
smg: cache_aware. sticky: vllm-router's sticky_least_loaded. program: its calibrated program scheduling.
Hits are from vLLM's own counters, but latency is the stub worker's. CPU is a share of all the cores."""


def cells(figures):
    return {header: template.format_map(figures) for header, template in COLUMNS.items()}


def line(run):
    figures = ", ".join(f"{header} {cell}" for header, cell in cells(run).items())
    return f"{run['setting']} {run['policy']} seed {run['seed']}: {figures}; took {run['wall_s']:.0f} s"


def means(runs):
    names = [name for name, value in runs[0].items() if isinstance(value, int | float)]
    return {name: fmean(run[name] for run in runs) for name in names}


def remarks(policy, runs):
    if setbacks := sum((Counter(run["setbacks"]) for run in runs), Counter()):
        yield f"{policy} had requests sent again, after: {dict(setbacks)}"
    if policy == "smg":
        pairs = (f"seed {run['seed']} {run['hit_rate']:.0%} / {run['replayed_hit_rate']:.0%}" for run in runs)
        gap = 100 * abs(fmean(run["hit_rate"] - run["replayed_hit_rate"] for run in runs))
        yield f"smg's hits, real / replayed on the same sessions: {', '.join(pairs)}"
        yield f"points between their means: {gap:.1f}, target ≤ {REPLAY_GAP}{VERDICTS[gap <= REPLAY_GAP]}"
    if (busiest := max(run["cpu_machine"] for run in runs)) > BUSY_MACHINE:
        yield f"[yellow]{policy} had a run with the machine {busiest:.0%} busy, which may have limited it[/]"


def show(runs):
    console = Console(width=max(MIN_WIDTH, Console().width), highlight=False)
    for name, setting in SETTINGS.items():
        title = f"{name}: {REPLICAS} replicas of {setting.cache} tokens, {setting.users} users"
        result, notes = table(title, "", ["seeds", *COLUMNS]), []
        for policy in policies.NAMES:
            if found := list(results.by_seed(runs, name, policy).values()):
                result.add_row(policy, str(len(found)), *cells(means(found)).values())
                notes += remarks(policy, found)
        for label, target, value, peers, met in results.verdicts(runs, name):
            bound = f"{'≥' if target.at_least else '≤'} {target.bound}"
            only = f" ({', '.join(peers)} only)" if len(peers) < len(target.peers) else ""
            notes.append(f"{label}{only}: {value:.3f}, target {bound}{VERDICTS[met]}")
        if result.rows:
            console.print(result, *notes, "", sep="\n")
    console.print(LEGEND)
