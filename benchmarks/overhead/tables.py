"""Results, for a person."""

from itertools import groupby

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.overhead.cases import STREAM
from benchmarks.overhead.results import MAX_RSS_MB, MAX_START_S, TARGETS

VERDICTS = {True: " [green]pass[/]", False: " [red]MISS[/]", None: ""}
LEGEND = (
    "Medians. Ratios are Warmlane's CPU over the peer's; * is over that peer's plain chat figure.\n"
    "LiteLLM gets a lighter load: fewer requests, 16 streams. It and vllm-router stream in one repeat only."
)


def table(title, first, headers):
    result = Table(first, title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for header in headers:
        result.add_column(header, justify="right")
    return result


def cpu_cell(figure):
    return figure["status"] if figure["cpu_us"] is None else f"{figure['cpu_us']:,.0f}"


def ratio_cell(ratio):
    if ratio is None:
        return "-"
    return f"{ratio['ratio']:.3f}{'*' if ratio['against_chat'] else ''}{VERDICTS[ratio['met']]}"


def ratio_header(peer, size):
    target = TARGETS.get(peer, {}).get(size)
    return f"/ {peer}" + (f" ≤{target:.3g}" if target else "")


def cpu_table(size, rows):
    names = list(rows[0]["gateways"])
    peers = list(rows[0]["warmlane_over"]) if "warmlane" in names else []
    title = "CPU µs a streamed chunk" if size == STREAM else f"CPU µs a request, {size}"
    result = table(title, "", [*names, *(ratio_header(peer, size) for peer in peers)])
    for row in rows:
        ratios = [ratio_cell(row["warmlane_over"][peer]) for peer in peers]
        result.add_row(row["variant"], *map(cpu_cell, row["gateways"].values()), *ratios)
    return result


def process_table(processes):
    result = table(
        "Processes", "", [f"Highest RSS, MB <{MAX_RSS_MB}", f"Launch to first reply, s ≤{MAX_START_S}"]
    )
    for name, process in processes.items():
        if process:
            rss = f"{process['rss_mb']:.0f}{VERDICTS[process.get('rss_met')]}"
            result.add_row(name, rss, f"{process['start_s']:.2f}{VERDICTS[process.get('start_met')]}")
    return result


def show(results):
    console = Console(highlight=False)
    console.width = max(console.width, 140)
    for size, rows in groupby(results["cases"], key=lambda row: row["size"]):
        console.print(cpu_table(size, list(rows)))
    console.print(process_table(results["processes"]), LEGEND)
    for row in results["cases"]:
        for name, figure in row["gateways"].items():
            if figure["status"] == "failed":
                console.print(f"{name}, {row['size']} {row['variant']}: {figure['error']}", markup=False)
