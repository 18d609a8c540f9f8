"""`warmlane report`: hit rate, spend and net savings from the ledger."""

import re
import time
from collections.abc import Mapping
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from warmlane.cli.common import JsonFlag, LedgerOption, print_json
from warmlane.core.errors import InputError

if TYPE_CHECKING:
    from rich.console import RenderableType

    from warmlane.ledger import Report, Selection, Totals

UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
MAX_ROWS = 14


def report(
    ledger: LedgerOption = None,
    as_json: JsonFlag = False,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="An ISO date or time (UTC unless it says), or an age: 7d, 12h."),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Spelt like --since. A date includes that whole day.")
    ] = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tenant.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Only this model.")] = None,
    upstream: Annotated[str | None, typer.Option(metavar="NAME", help="Only this upstream.")] = None,
) -> None:
    """Show hit rate, spend and net savings, by model, upstream, tenant and day."""
    from warmlane.ledger import Selection, read_report

    now = time.time()
    start = None if since is None else _parse_time("--since", since, now)
    end = None if until is None else _parse_time("--until", until, now, date_offset_s=UNIT_S["d"])
    if start is not None and end is not None and start >= end:
        raise InputError(f"--since {since} is not before --until {until}")
    selection = Selection(since=start, until=end, tenant=tenant, model=model, upstream=upstream)
    result = read_report(ledger, selection)
    if as_json:
        print_json(_json(result))
    else:
        _print(result, selection)


def _parse_time(option: str, text: str, now: float, date_offset_s: int = 0) -> float:
    spelt = text.strip()
    if age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhdw])", spelt):
        return now - float(age[1]) * UNIT_S[age[2]]
    try:
        moment = datetime.fromisoformat(spelt.upper())
    except ValueError:
        raise InputError(
            f"{option} {text!r} is not a time; write 2026-03-01, 2026-03-01T14:30, 7d, 12h or 30m"
        ) from None
    seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    try:
        date.fromisoformat(spelt.upper())
    except ValueError:
        return seconds
    return seconds + date_offset_s


def _breakdowns(result: "Report") -> dict[str, Mapping[Any, "Totals"]]:
    return {
        "model": result.by_model,
        "upstream": result.by_upstream,
        "tenant": result.by_tenant,
        "day": result.by_day,
    }


def _json(result: "Report") -> dict[str, object]:
    from msgspec.structs import asdict

    return {"totals": result.totals} | {
        f"by_{dimension}": [{dimension: name, **asdict(totals)} for name, totals in groups.items()]
        for dimension, groups in _breakdowns(result).items()
    }


def _print(result: "Report", selection: "Selection") -> None:
    from warmlane.cli.tables import console, plain
    from warmlane.ledger import Selection

    out = console()
    if not result.totals.attempts:
        if selection == Selection():
            out.print(plain(f"Nothing is recorded yet in {result.ledger}"), soft_wrap=True)
            out.print("Start `warmlane serve` and point a client at it, or try `warmlane demo`.")
        else:
            out.print(plain(f"Nothing matches these filters in {result.ledger}"), soft_wrap=True)
        return
    out.print(_headline(result))
    for dimension, groups in _breakdowns(result).items():
        if groups:
            out.print("", _breakdown(dimension, groups))
    for note in _notes(result):
        out.print(note, style="dim")


def _headline(result: "Report") -> "RenderableType":
    from rich.table import Column, Table

    from warmlane.cli.tables import money, percent, tokens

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
    grid.add_row(
        "Hit rate",
        percent(totals.hit_rate),
        "no host reported its cache reads"
        if totals.hit_rate is None
        else f"{tokens(totals.cache_read_tokens)} of {tokens(totals.input_tokens)} input tokens were cached",
    )
    grid.add_row("Spend", money(totals.cost_usd), spend or "no charge or price is known")
    grid.add_row(
        "Net savings",
        money(totals.net_savings_usd),
        "no list price is known"
        if totals.net_savings_usd is None
        else f"against {money(totals.no_cache_cost_usd)} at list prices with no caching",
    )
    return grid


def _breakdown(dimension: str, groups: Mapping[Any, "Totals"]) -> "RenderableType":
    from warmlane.cli.tables import money, percent, plain, table, tokens

    heading = "Day (UTC)" if dimension == "day" else dimension.title()
    grid = table(heading, "Requests", "Input", "Hit rate", "Spend  ", "Net savings")
    rows = list(groups.items())
    for name, totals in rows[-MAX_ROWS:] if dimension == "day" else rows[:MAX_ROWS]:
        grid.add_row(
            plain("(none)" if name is None else name),
            f"{totals.requests:,}",
            tokens(totals.input_tokens),
            percent(totals.hit_rate),
            money(totals.cost_usd) + _mark(totals),
            plain(money(totals.net_savings_usd), "red" if (totals.net_savings_usd or 0) < 0 else ""),
        )
    if len(rows) > MAX_ROWS:
        grid.caption = f"{len(rows) - MAX_ROWS:,} {'earlier' if dimension == 'day' else 'more'} in --json"
        grid.caption_justify = "left"
    return grid


def _mark(totals: "Totals") -> str:
    if totals.billed_usd is None:
        return "  " if totals.computed_usd is None else " c"
    return " b" if totals.computed_usd is None else " m"


def _notes(result: "Report") -> list[str]:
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
