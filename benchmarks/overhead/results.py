"""From samples to medians, ratios and verdicts."""

from statistics import median

from benchmarks.harness.client import NotServed
from benchmarks.overhead.cases import STREAM

# The most that Warmlane's CPU may be, as a share of a peer's.
TARGETS = {
    "smg": {"20KB": 1.25, "400KB": 1 / 3, STREAM: 1.5},
    "litellm": {"1KB": 1 / 20, "20KB": 1 / 20, "400KB": 1 / 20},
}
MAX_RSS_MB = 200
MAX_START_S = 1.5


def figure(samples, case):
    if error := samples.failures.get(case):
        return {
            "cpu_us": None,
            "status": "not served" if isinstance(error, NotServed) else "failed",
            "error": str(error),
        }
    values = samples.cpu_us.get(case)
    return {"cpu_us": median(values) if values else None, "status": "ok", "samples_us": values}


def comparison(ours_us, peer, samples, case):
    basis = case.as_chat if case in samples.failures else case
    theirs_us = figure(samples, basis)["cpu_us"]
    if ours_us is None or theirs_us is None:
        return None
    ratio, target = ours_us / theirs_us, TARGETS.get(peer, {}).get(case.size)
    met = None if target is None else ratio <= target
    return {"ratio": ratio, "against_chat": basis != case, "target": target, "met": met}


def row(samples, case):
    figures = {name: figure(samples[name], case) for name in samples}
    ours_us = figures.get("warmlane", {}).get("cpu_us")
    ratios = {name: comparison(ours_us, name, samples[name], case) for name in samples if name != "warmlane"}
    return vars(case) | {"variant": case.variant, "gateways": figures, "warmlane_over": ratios}


def footprint(name, samples):
    if not samples.rss_mb:
        return None
    rss_mb, start_s = max(samples.rss_mb), median(samples.start_s)
    verdicts = (
        {"rss_met": rss_mb < MAX_RSS_MB, "start_met": start_s <= MAX_START_S} if name == "warmlane" else {}
    )
    return {"rss_mb": rss_mb, "start_s": start_s} | verdicts


def summarize(samples, cases):
    return {
        "cases": [row(samples, case) for case in cases],
        "processes": {name: footprint(name, samples[name]) for name in samples},
    }
