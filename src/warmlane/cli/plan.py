from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from warmlane.cli.common import ConfigOption, JsonFlag, command, panel_option, parse_count, print_json
from warmlane.cli.help import Command, group

if TYPE_CHECKING:
    from warmlane.plan.text import Page

T = TypeVar("T")

plan = group("Calculators: when a cache pays, which host is cheapest, KV sizes.")

LISTED, TERMS, BASELINE, OWN = "From the catalogue", "The cache's terms", "Baseline", "Self-hosted"
DTYPE_HELP = "The KV cache's type: bf16, fp8, q8_0 and so on."


def _count(help: str, panel: str | None = None) -> Any:
    return typer.Option(rich_help_panel=panel, metavar="N", help=help, parser=parse_count)


AtOption = Annotated[
    datetime | None,
    typer.Option(
        formats=["%Y-%m-%d", "%Y-%m-%dT%H:%M"],
        metavar="DATE[THH:MM]",
        help="Use the prices of this time, in UTC.",
    ),
]


@plan.command("break-even", cls=Command)
@command
def break_even(
    context: typer.Context,
    tokens: Annotated[int, _count("The length of the prefix, such as 100k.")] = 10_000,
    requests: Annotated[int, _count("How many requests share it.")] = 10,
    hours: Annotated[
        float | None, typer.Option(help="Spread them, and pay any rent, over this long.")
    ] = None,
    kind: Annotated[
        Literal["automatic", "marked", "rented", "self-hosted"] | None,
        typer.Option(help="Show only this kind."),
    ] = None,
    provider: Annotated[
        str | None, panel_option(LISTED, "NAME", "A provider, or an upstream in --config.")
    ] = None,
    model: Annotated[str | None, panel_option(LISTED, "NAME", "The model there.")] = None,
    input_price: Annotated[float | None, panel_option(TERMS, "USD", "Per million input tokens.")] = None,
    read_factor: Annotated[
        float | None, panel_option(TERMS, "X", "A read, as a multiple of the input price.")
    ] = None,
    write_factor: Annotated[
        float | None, panel_option(TERMS, "X", "A write or a creation, likewise.")
    ] = None,
    storage_price: Annotated[
        float | None, panel_option(TERMS, "USD", "Rent per million tokens an hour.")
    ] = None,
    lifetime: Annotated[
        float | None, panel_option(TERMS, "SECONDS", "How long an unread entry lasts.")
    ] = None,
    min_tokens: Annotated[int | None, _count("The shortest prefix that is cached.", TERMS)] = None,
    versus: Annotated[
        str | None, panel_option(BASELINE, "OPTION", "One of the model's, such as automatic or 5m.")
    ] = None,
    versus_read_factor: Annotated[
        float | None, panel_option(BASELINE, "X", "Another cache, by its read price.")
    ] = None,
    versus_write_factor: Annotated[
        float | None, panel_option(BASELINE, "X", "Its write price, if not 1.")
    ] = None,
    gpu_price: Annotated[float | None, panel_option(OWN, "USD", "One replica's GPUs, for an hour.")] = None,
    prefill_speed: Annotated[
        float | None, panel_option(OWN, "N", "The tokens that it prefills a second.")
    ] = None,
    kv_bytes: Annotated[int | None, panel_option(OWN, "N", "KV bytes a token.")] = None,
    kv_config: Annotated[
        Path | None, panel_option(OWN, "FILE", "A config.json, in place of --kv-bytes.")
    ] = None,
    dtype: Annotated[str | None, panel_option(OWN, "TYPE", DTYPE_HELP)] = None,
    memory: Annotated[
        str | None, panel_option(OWN, "SIZE", "The replica's KV memory, such as 40GiB.")
    ] = None,
    memory_price: Annotated[
        float | None, panel_option(OWN, "USD", "Per GB an hour, for offloaded KV.")
    ] = None,
    at: AtOption = None,
    config: ConfigOption = None,
    json: JsonFlag = False,
) -> None:
    """From how many requests caching a prefix pays, and what it saves."""
    from warmlane.config import load
    from warmlane.plan import break_even, scenario, text
    from warmlane.plan.inputs import checked

    flags = checked(scenario.Flags, context.params | {"kv_config": kv_config})
    result = break_even.break_even(scenario.scenario(flags, load(config)))
    _show(result, text.break_even_page, json)


@plan.command(cls=Command)
@command
def hosts(
    context: typer.Context,
    model: Annotated[str, typer.Argument(metavar="MODEL", help="In any host's spelling.")],
    input_tokens: Annotated[int, _count("Of the mean request, cached ones included.")] = 50_000,
    cached_share: Annotated[
        float | None, typer.Option(help="The share of the input that was sent before.", show_default="0.9")
    ] = None,
    turns: Annotated[int | None, typer.Option(help="In place of a share: conversations this long.")] = None,
    output_tokens: Annotated[int, _count("Of the mean request.")] = 500,
    requests: Annotated[int, _count("How many in all.")] = 1000,
    endpoints: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="OpenRouter's list of the model's endpoints, as saved."),
    ] = None,
    at: AtOption = None,
    config: ConfigOption = None,
    json: JsonFlag = False,
) -> None:
    """Price one workload at every host that sells a model."""
    from warmlane.config import load
    from warmlane.plan.hosts import Workload, compare
    from warmlane.plan.inputs import checked, moment
    from warmlane.plan.sellers import sellers_of
    from warmlane.plan.text import hosts_page

    workload = checked(Workload, context.params)
    sellers, near = sellers_of(model, load(config), endpoints)
    result = compare(model, sellers, near, workload, moment(at))
    _show(result, hosts_page, json)


@plan.command(cls=Command)
@command
def kv(
    config_json: Annotated[
        Path, typer.Argument(metavar="CONFIG_JSON", help="A model's config.json, or its folder.")
    ],
    tokens: Annotated[int, _count("The length of a prefix, such as 100k.")] = 32_768,
    memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Room for KV, such as 40GB or 40GiB.")
    ] = None,
    dtype: Annotated[str, typer.Option(metavar="TYPE", help=DTYPE_HELP)] = "bf16",
    json: JsonFlag = False,
) -> None:
    """The size of a model's KV cache, and how many prefixes fit in memory."""
    from warmlane.plan.kv import kv_size
    from warmlane.plan.text import kv_page

    size = kv_size(config_json, tokens, dtype, memory)
    _show(size, kv_page, json)


def _show(result: T, page_of: "Callable[[T], Page]", json: bool) -> None:
    if json:
        print_json(result)
    else:
        _print_page(page_of(result))


def _print_page(page: "Page") -> None:
    from rich import box
    from rich.table import Table

    from warmlane.cli import tables

    console = tables.console()
    if not console.is_terminal:
        console.width = 200
    console.print(page.lead[0], style="bold")
    for line in page.lead[1:]:
        console.print(line)
    if page.rows:
        table = Table(box=box.SIMPLE_HEAD)
        for index, heading in enumerate(page.rows[0]):
            words = index < page.text_columns
            table.add_column(
                heading, justify="left" if words else "right", overflow="fold", no_wrap=not words
            )
        for row in page.rows[1:]:
            table.add_row(*row)
        console.print(table)
    for note in page.notes:
        console.print(note)
