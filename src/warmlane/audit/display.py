"""Findings for a terminal."""

from rich.console import Console
from rich.table import Table

from warmlane.audit.findings import Findings

MEANINGS = {
    "delivered": "repeats hit the cache, and the host reports it",
    "unreported": "repeats hit the cache, but the host's count does not show it",
    "not_discounted": "repeats hit the cache, but the stated charge does not fall",
    "scattered": "only some repeats hit the cache",
    "no_cache": "no sign of a cache in counts, charges or latency",
    "inconclusive": "too little evidence",
}
SPENT = {"billed": "${:.4f} billed", "computed": "at most ${:.4f}, computed", None: "price unknown"}
UNKNOWN = "-"


def show(findings: Findings, console: Console) -> None:
    for found in findings.everyone():
        console.print(f"{found.model} at {found.origin}" + (f", host {found.host}" if found.host else ""))
        doubt = "" if found.sure or found.verdict == "inconclusive" else " (likely, not certain)"
        style = "bold green" if found.verdict == "delivered" else "bold yellow"
        console.print(f"{found.verdict}{doubt}: {MEANINGS[found.verdict]}", style=style)
        if found.warm_probes:
            console.print(_table(found))
        for note in filter(None, [*found.notes, found.error]):
            console.print(note, soft_wrap=True)
        spent = SPENT[found.spent_source].format(found.spent_usd)
        console.print(f"{found.requests} requests, {found.failed_requests} failed; {spent}\n")


def _table(found: Findings) -> Table:
    table, promised = Table("", "Advertised", "Delivered", "How we know", box=None), found.advertised
    discount = _percent(promised.discount)
    if found.discount is not None:
        charges = f"billed: ${found.cold_usd or 0:.6f} to ${found.warm_usd or 0:.6f}"
        table.add_row("Discount", discount, _percent(found.discount), charges)
    elif found.computed_discount is not None:
        table.add_row("Discount", discount, _percent(found.computed_discount), "computed from list prices")
    else:
        table.add_row("Discount", discount, UNKNOWN, "no stated charge")
    basis = f"measured{f' by {found.basis}' if found.basis else ''}, on {found.warm_probes} repeats"
    table.add_row("Hits", UNKNOWN, _percent(found.hit_share), basis)
    if found.read_tokens is None:
        table.add_row("Cached tokens", UNKNOWN, UNKNOWN, "not reported")
    else:
        cached = f"{found.read_tokens:,} of {found.prompt_tokens or 0:,}"
        table.add_row(
            "Cached tokens", UNKNOWN, cached, f"reported; {found.cold_read_tokens or 0:,} when cold"
        )
    times = f"measured: {found.cold_ttft_s:.2f} to {found.warm_ttft_s:.2f} s, p={found.p_value:.1g}"
    table.add_row("Speed-up", UNKNOWN, f"{found.speedup:.1f}x", times)
    if life := found.lifetime_s:
        listed = UNKNOWN if promised.lifetime_s is None else f"{promised.lifetime_s:,.0f} s"
        table.add_row("Lifetime", listed, _span(life.hit, life.missed, "s"), "measured")
    if least := found.min_tokens:
        listed = UNKNOWN if promised.min_tokens is None else f"{promised.min_tokens:,} tokens"
        table.add_row("Minimum", listed, _span(least.missed, least.hit, "tokens"), "measured")
    if found.keys_share_cache is not None:
        table.add_row("Second key", UNKNOWN, "shares" if found.keys_share_cache else "apart", "measured")
    return table


def _percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{round(100 * share)}%"


def _span(low: int | None, high: int | None, unit: str) -> str:
    if low is None:
        return UNKNOWN if high is None else f"under {high:,} {unit}"
    return f"over {low:,} {unit}" if high is None else f"{low:,} to {high:,} {unit}"
