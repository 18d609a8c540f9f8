from typing import TYPE_CHECKING, Annotated

import typer

from warmlane.cli.common import ConfigOption, JsonFlag, print_json

if TYPE_CHECKING:
    from warmlane.doctor.checks import Diagnosis

STYLES = {"ok": "green", "fail": "bold red", "warn": "yellow", "note": "cyan", "skip": "dim"}


def doctor(
    config: ConfigOption = None,
    upstream: Annotated[
        list[str] | None, typer.Option(metavar="PROVIDER=URL", help="A server to check. It can be repeated.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="The model to probe.", show_default="each upstream's first")
    ] = None,
    probe: Annotated[
        bool, typer.Option("--probe", help="Probe paid hosts too: about five prompts of 4,700 tokens each.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Check each upstream and the configuration, and name the fix for each fault."""
    import uvloop

    from warmlane.config import load, with_upstream_flags
    from warmlane.doctor.run import diagnose

    settings = with_upstream_flags(load(config), upstream or ())
    diagnosis = uvloop.run(diagnose(settings, model=model, probe=probe))
    if json:
        print_json(diagnosis)
    else:
        _show(diagnosis)
    if not diagnosis.ok:
        raise typer.Exit(1)


def _show(diagnosis: "Diagnosis") -> None:
    from rich.table import Table

    from warmlane.cli.tables import console, plain

    sections = [("Configuration", diagnosis.setup)] if diagnosis.setup else []
    for each in diagnosis.upstreams:
        about = ", ".join(filter(None, (each.provider, each.url, each.model)))
        sections.append((f"{each.name} ({about})", each.checks))
    out = console()
    for title, checks in sections:
        grid = Table.grid(padding=(0, 2))
        grid.add_column(no_wrap=True)
        grid.add_column(no_wrap=True)
        grid.add_column(overflow="fold")
        for check in checks:
            grid.add_row(
                plain(check.status, STYLES[check.status]), check.name.replace("_", " "), plain(check.detail)
            )
            if check.fix:
                grid.add_row("", "", plain(f"-> {check.fix}", "bold"))
        out.print(plain(title, "bold"), grid, "", sep="\n")
    statuses = [check.status for _, checks in sections for check in checks]
    out.print(f"Failed: {statuses.count('fail')}. Warnings: {statuses.count('warn')}.")
