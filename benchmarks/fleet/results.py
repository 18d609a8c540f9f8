"""Finished runs, one JSON line each, and how they compare with the targets."""

import json
from dataclasses import dataclass
from statistics import fmean

from benchmarks.fleet.settings import SETTINGS


@dataclass(frozen=True)
class Target:
    """A bound on Warmlane's figure or, where peers are named, on its ratio to the best of them."""

    figure: str
    peers: tuple[str, ...]
    bound: float
    at_least: bool


OVERLOAD_TARGETS = {
    "requests/s over the better of smg and sticky": Target("requests_per_s", ("smg", "sticky"), 2, True),
    "requests/s over program": Target("requests_per_s", ("program",), 1.5, True),
    "hit rate": Target("hit_rate", (), 0.8, True),
    "longest wait over smg's": Target("longest_wait_s", ("smg",), 1, False),
    "users unserved": Target("unserved", (), 0, False),
}
ALL_PEERS = ("smg", "sticky", "program")
UNSATURATED_TARGETS = {
    "requests/s over the best peer's": Target("requests_per_s", ALL_PEERS, 0.97, True),
    "mean TTFT over the best peer's": Target("ttft_mean_s", ALL_PEERS, 1.1, False),
}


def key(run):
    return run["setting"], run["policy"], run["seed"]


def load(path):
    """Runs by their keys. A repeated run replaces the earlier one."""
    lines = path.read_text().splitlines() if path and path.exists() else []
    return {key(run): run for run in map(json.loads, lines)}


def append(path, run):
    with path.open("a") as file:
        print(json.dumps(run), file=file)


def by_seed(runs, setting, policy):
    return {seed: run for (*case, seed), run in sorted(runs.items()) if case == [setting, policy]}


def verdicts(runs, setting):
    """Each target that the runs can judge: its name, itself, the value, the peers compared, and if met."""
    targets = OVERLOAD_TARGETS if SETTINGS[setting].overloaded else UNSATURATED_TARGETS
    ours = by_seed(runs, setting, "warmlane")
    for name, target in targets.items():
        peers = {peer: found for peer in target.peers if (found := by_seed(runs, setting, peer))}
        # A seed picks the sessions, so only shared seeds can be compared.
        seeds = set(ours).intersection(*peers.values())
        if not seeds or (target.peers and not peers):
            continue
        value, *theirs = (
            fmean(each[seed][target.figure] for seed in seeds) for each in (ours, *peers.values())
        )
        if theirs:
            value /= max(1e-9, max(theirs) if target.at_least else min(theirs))
        met = value >= target.bound if target.at_least else value <= target.bound
        yield name, target, value, list(peers), met
