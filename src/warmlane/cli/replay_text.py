"""A replay's tables and notes."""

from typing import Any

from warmlane.cli.tables import console, plain, table
from warmlane.core.figures import UNKNOWN, count, money, percent
from warmlane.replay.fleet import READ_FACTOR, Figures, playable
from warmlane.replay.market import Offer
from warmlane.replay.recording import Recording
from warmlane.replay.sweep import Need, Point
from warmlane.replay.traces import Trace
from warmlane.replay.users import MAX_CONTEXT

HEADINGS = ("Hit rate", "TTFT mean", "TTFT p90", "Max wait", "Req/s")
FROM_LEDGER = "A ledger holds no prompts: what they share was rebuilt from token counts, and is approximate."


def fleet_notes(recording: Recording, trace: Trace, points: list[Point]) -> list[str]:
    notes = [
        "Engines are a model, and other routers are rewritten from their documentation.",
        "pooled is one LRU cache as large as the whole fleet's.",
        f"Input cost is against no caching, with a hit at {READ_FACTOR:.0%} of a miss.",
    ]
    if recording.format == "ledger":
        notes.append(FROM_LEDGER)
    if left_out := len(trace.sessions) - len(playable(trace)):
        notes.append(f"Sessions left out as empty or over {MAX_CONTEXT:,} tokens: {left_out:,}.")
    smallest = min(point.cache_tokens for point in points)
    turns = trace.turns or [turn for session in playable(trace) for turn in session]
    if large := sum(turn.ends[-1] > smallest for turn in turns):
        notes.append(
            f"Prompts larger than a cache of {smallest:,} tokens: {large:,}. "
            "They run alone here; a real engine would refuse them."
        )
    if any(each.hit_rate is None for point in points for each in point.policies.values()):
        notes.append("A run with no figures answered nothing while it was measured. Is the trace too short?")
    return notes


def bill_notes(recording: Recording, offer: Offer) -> list[str]:
    notes = [
        "Input only, at today's prices, from a host that keeps its documented rules.",
        "clairvoyant knows every request in advance: a bound, not a policy.",
    ]
    if offer.contract.rental:
        notes.append("Rented caches are not simulated.")
    return notes + [FROM_LEDGER] * (recording.format == "ledger")


def print_result(result: dict[str, Any]) -> None:
    setup, out = result["setup"], console()
    if "provider" in setup:
        out.print(plain(f"Simulated bill: {setup['model']} at {setup['provider']}", "bold"))
        grid = table("Policy", "Hit rate", "Input cost", "Against no caching")
        for name, bill in result["policies"].items():
            grid.add_row(name, percent(bill.hit_rate), money(bill.input_cost_usd), _ratio(bill))
    elif "sweep" in result:
        out.print(plain(f"Simulated fleets, {_load(setup)}", "bold"))
        grid = table("Policy", "Cache", "Replicas", "Hits", *HEADINGS[1:])
        for need in result["needs"]:
            for point in result["sweep"]:
                if point.cache_tokens == need.cache_tokens:
                    row = cells(point.policies[need.policy])
                    grid.add_row(need.policy, count(point.cache_tokens), str(point.replicas), *row)
            grid.add_section()
    else:
        size = f"{setup['replicas']} x {setup['cache_tokens']:,} tokens of cache"
        out.print(plain(f"Simulated fleet: {size}, {_load(setup)}", "bold"))
        grid = table("Policy", *HEADINGS, "Input cost")
        for name, figures in result["policies"].items():
            grid.add_row(name, *cells(figures), _ratio(figures))
    out.print(grid, "")
    if any(
        each.hit_rate is not None for point in result.get("sweep", ()) for each in point.policies.values()
    ):
        out.print(plain(f"For a first token within {setup['target_p90_s']:g} s, nine times in ten:", "bold"))
        counts = [point.replicas for point in result["sweep"]]
        out.print(*(_answer(need, counts) for need in result["needs"]), "", sep="\n")
    out.print(*map(plain, result["notes"]), sep="\n")


def _answer(need: Need, tried: list[int]) -> str:
    count = f"more than {max(tried)}" if need.replicas is None else str(need.replicas)
    fewer = " (fewer were not tried)" if need.replicas == min(tried) > 1 else ""
    noun = "replica" if count.split()[-1] == "1" else "replicas"
    return f"  {need.policy} needs {count} {noun} of {need.cache_tokens:,} tokens{fewer}"


def _load(setup: dict[str, Any]) -> str:
    return f"{setup['users']:,} users" if "users" in setup else f"{setup['speed']:g} x the trace's speed"


def cells(figures: Figures) -> list[str]:
    waits = figures.ttft_mean_s, figures.ttft_p90_s, figures.longest_wait_s
    rate = UNKNOWN if figures.requests_per_s is None else f"{figures.requests_per_s:,.2f}"
    return [percent(figures.hit_rate), *map(_seconds, waits), rate]


def _seconds(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.{2 if value < 10 else 0}f} s"


def _ratio(figures: Figures) -> str:
    return UNKNOWN if figures.input_cost_ratio is None else f"{figures.input_cost_ratio:.3f}"
