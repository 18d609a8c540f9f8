from typing import TYPE_CHECKING, Annotated

import typer

from warmlane.cli.common import JsonFlag, print_json

if TYPE_CHECKING:
    from warmlane.demo.stories import Served, Tally


def demo(
    dashboard: Annotated[
        bool, typer.Option("--dashboard", help="Then stay open, with a simulated day on the dashboard.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For the dashboard. 0 picks a free one.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """See the real gateway beside scatter routing, on simulated hosts. No key, no network."""
    import asyncio
    import logging
    from contextlib import suppress

    from aiohttp import ClientSession

    from warmlane.demo import stories, workday

    async def play() -> None:
        async with ClientSession() as http:
            fleet = [await stories.replicas(http, warmlane=through) for through in (False, True)]
            calls = [await stories.router(http, warmlane=through) for through in (False, True)]
            if as_json:
                replicas, router = (
                    dict(zip(("scatter", "warmlane"), each, strict=True)) for each in (fleet, calls)
                )
                print_json({"simulated": True, "replicas": replicas, "router": router})
            else:
                _print(fleet, calls)
            if dashboard:
                async with workday.after_a_day(http, port) as gateway:
                    typer.echo(f"\nOpen {gateway.url}/dashboard, and press Ctrl-C to stop.", err=as_json)
                    await asyncio.Event().wait()

    log = logging.getLogger("warmlane")
    level = log.level
    log.setLevel(logging.ERROR)  # the simulated faults raise alerts
    try:
        with suppress(KeyboardInterrupt):
            asyncio.run(play())
    finally:
        log.setLevel(level)


def _print(fleet: "list[Tally]", calls: "list[list[Served]]") -> None:
    from warmlane.cli.tables import console, plain, table
    from warmlane.core.figures import money, percent
    from warmlane.demo.stories import CALLS, CONVERSATIONS, HOSTS, TURNS

    out, (scatter, ours) = console(), fleet
    out.print(
        f"{CONVERSATIONS} conversations of {TURNS} turns, over {HOSTS} hosts with separate caches\n",
        style="bold",
    )
    grid = table("", "Hit rate", "Bill", "First token", "Requests per host")
    for name, tally, style in (("Random host", scatter, ""), ("Warmlane", ours, "green")):
        spread = " ".join(map(str, tally.requests_by_host))
        grid.add_row(
            name,
            percent(tally.hit_rate),
            money(tally.cost_usd),
            f"{tally.ttft_mean_s:.2f} s",
            spread,
            style=style,
        )
    grid.add_row(
        "",
        "",
        f"{scatter.cost_usd / ours.cost_usd:.1f}x less",
        f"{scatter.ttft_mean_s / ours.ttft_mean_s:.1f}x sooner",
        style="bold",
    )
    out.print(grid)

    out.print(
        f"\nOne prompt, {CALLS} calls, through a router that sells it from several hosts\n", style="bold"
    )
    grid = table("Call", "Unpinned", "", "Bill", "     Warmlane", "", "Bill")
    for number, pair in enumerate(zip(*calls, strict=True), 1):
        hits = [plain("hit", "green") if call.read_tokens else plain("miss", "red") for call in pair]
        cells = [
            cell
            for call, hit in zip(pair, hits, strict=True)
            for cell in (plain(call.host), hit, plain(money(call.cost_usd)))
        ]
        grid.add_row(str(number), *cells)
    unpinned, pinned = (sum(call.cost_usd for call in each) for each in calls)
    grid.add_row(
        "Total",
        "",
        "",
        money(unpinned),
        "",
        "",
        money(pinned),
        f"{unpinned / pinned:.1f}x less",
        style="bold",
    )
    out.print(grid)
    out.print("\nThe gateway is real. Hosts, prices and times are simulated.", style="dim")
