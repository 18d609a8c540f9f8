"""A report as text, JSON or CSV. This imports Rich, so import it only when a command runs."""

import csv
import sys
from collections.abc import Mapping
from typing import Any

from msgspec.structs import asdict
from rich.console import Group, RenderableType
from rich.table import Column, Table

from warmlane.cli.tables import console, plain, table
from warmlane.core.figures import count, money, percent
from warmlane.core.fixes import OPT_IN
from warmlane.ledger import Report, Selection, Totals

MAX_ROWS = 14
MAX_LOSSES = 8


def print_csv(result: Report, by: str) -> None:
    if by == "cause":
        columns = ["cause", "change", "location", "requests", "lost_tokens", "lost_usd", "fix"]
        rows = [{"cause": loss.cause, **asdict(place)} for loss in result.misses for place in loss.places]
    else:
        columns = [by, *Totals.__struct_fields__]
        rows = [{by: name, **asdict(totals)} for name, totals in breakdowns(result)[by].items()]
    writer = csv.DictWriter(sys.stdout, columns)
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)


def _cell(value: object) -> object:
    """A spreadsheet would run a model's name that starts like a formula."""
    if isinstance(value, str):
        text = plain(value).plain
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return value


def breakdowns(result: Report) -> dict[str, Mapping[Any, Totals]]:
    return {
        "model": result.by_model,
        "upstream": result.by_upstream,
        "tenant": result.by_tenant,
        "day": result.by_day,
    }


def as_json(result: Report) -> dict[str, object]:
    return {
        "totals": result.totals,
        "misses": result.misses,
        "opt_in_savings_usd": result.opt_in_savings_usd,
        "rounding": result.rounding,
    } | {
        f"by_{dimension}": [{dimension: name, **asdict(totals)} for name, totals in groups.items()]
        for dimension, groups in breakdowns(result).items()
    }


def print_report(result: Report, selection: Selection) -> None:
    out = console()
    if not result.totals.attempts:
        if selection == Selection():
            out.print(plain(f"Nothing is recorded yet in {result.ledger}"), soft_wrap=True)
            out.print("Start `warmlane serve` and point a client at it, or try `warmlane demo`.")
        else:
            out.print(plain(f"Nothing matches these filters in {result.ledger}"), soft_wrap=True)
        return
    if result.rounding:
        out.print(result.rounding, "")
    out.print(headline(result))
    if losses := _losses(result):
        out.print("", losses)
    for dimension, groups in breakdowns(result).items():
        if groups:
            out.print("", _breakdown(dimension, groups))
    for note in _notes(result):
        out.print(note, style="dim")


def headline(result: Report) -> RenderableType:
    totals = result.totals
    first, last = min(result.by_day), max(result.by_day)
    period = f"on {first}" if first == last else f"from {first} to {last}"
    if totals.errors or totals.attempts != totals.requests:
        period += f"; {totals.errors:,} of {totals.attempts:,} attempts failed"
    sources = {"billed by hosts": totals.billed_usd, "computed from prices": totals.computed_usd}
    known = {source: usd for source, usd in sources.items() if usd is not None}
    spend = ", ".join(f"{money(usd)} {source}" if len(known) > 1 else source for source, usd in known.items())

    grid = Table.grid(
        Column(no_wrap=True), Column(justify="right", style="bold", no_wrap=True), padding=(0, 2)
    )
    grid.add_row("Requests", f"{totals.requests:,}", period)
    grid.add_row("Hit rate", percent(totals.hit_rate), _hits(totals))
    grid.add_row("Spend", money(totals.cost_usd), spend or "no charge or price is known")
    grid.add_row(
        "Net savings",
        money(totals.net_savings_usd),
        "no list price is known"
        if totals.net_savings_usd is None
        else f"against {money(totals.no_cache_cost_usd)} at list prices with no caching",
    )
    if totals.warmlane_savings_usd:
        grid.add_row(
            "  by Warmlane", money(totals.warmlane_savings_usd), "estimated, against the clients' own caching"
        )
    for name, usd in (("Paid for pings", totals.keep_alive_usd), ("Paid in rent", totals.rent_usd)):
        if usd:
            grid.add_row(name, money(usd), "counted in the spend")
    if totals.lost_usd:
        grid.add_row("Lost to misses", money(totals.lost_usd), "estimated, against the same requests warm")
    return grid


def _hits(totals: Totals) -> str:
    if totals.hit_rate is None:
        return "no host reported its cache reads"
    # The counts also cover pings, cache objects and hosts that report no reads.
    if abs(totals.hit_rate - (totals.cache_read_tokens or 0) / (totals.input_tokens or 1)) > 0.0005:
        return "of the input tokens of requests whose host reported its reads"
    return f"{count(totals.cache_read_tokens)} of {count(totals.input_tokens)} input tokens were cached"


def _losses(result: Report) -> RenderableType | None:
    places = [(loss.cause, place) for loss in result.misses for place in loss.places if place.lost_tokens]
    places.sort(key=lambda each: (-(each[1].lost_usd or 0), -(each[1].lost_tokens or 0)))
    grid, fixes = table("Cause and place", "Requests", "Tokens lost", "Lost"), dict[str, list[int]]()
    for number, (cause, place) in enumerate(places[:MAX_LOSSES], 1):
        name = (
            f"{number}. {cause}"
            + f" ({place.change})" * bool(place.change)
            + f" at {place.location}" * bool(place.location)
        )
        grid.add_row(plain(name), f"{place.requests:,}", count(place.lost_tokens), money(place.lost_usd))
        fixes.setdefault(place.fix, []).append(number)
    advice = [f"{', '.join(map(str, numbers))}: {fix}" for fix, numbers in fixes.items()]
    advice += [
        f"{OPT_IN[name]} would have saved up to {money(usd)}, where it was off or had not yet begun."
        for name, usd in result.opt_in_savings_usd.items()
    ]
    return Group(grid, "", *advice) if places else None


def _breakdown(dimension: str, groups: Mapping[Any, Totals]) -> RenderableType:
    heading = "Day (UTC)" if dimension == "day" else dimension.title()
    grid = table(heading, "Requests", "Input", "Hit rate", "Spend  ", "Net savings")
    rows = list(groups.items())
    for name, totals in rows[-MAX_ROWS:] if dimension == "day" else rows[:MAX_ROWS]:
        grid.add_row(
            plain("(none)" if name is None else name),
            f"{totals.requests:,}",
            count(totals.input_tokens),
            percent(totals.hit_rate),
            money(totals.cost_usd) + _mark(totals),
            plain(money(totals.net_savings_usd), "red" if (totals.net_savings_usd or 0) < 0 else ""),
        )
    if len(rows) > MAX_ROWS:
        grid.caption = f"{len(rows) - MAX_ROWS:,} {'earlier' if dimension == 'day' else 'more'} in --json"
        grid.caption_justify = "left"
    return grid


def _mark(totals: Totals) -> str:
    if totals.billed_usd is None:
        return "  " if totals.computed_usd is None else " c"
    return " b" if totals.computed_usd is None else " m"


def _notes(result: Report) -> list[str]:
    totals = result.totals
    gaps = {
        "with no known price: not in spend or savings": totals.unpriced_attempts,
        "with no cache counts: not in hit rate; computed as misses": totals.unreported_cache_attempts,
        "with no token counts: not in tokens, hit rate or savings": totals.no_usage_attempts,
        "cut short: counts and spend may be too low": totals.partial_attempts,
    }
    return [
        "",
        "Spend: b billed by the host, c computed from prices, m a mix. A dash is unknown.",
        *(f"{n:,} attempt{'s' * (n != 1)} {gap}." for gap, n in gaps.items() if n),
    ]
