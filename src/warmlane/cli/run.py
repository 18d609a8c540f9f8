"""`warmlane run`: one client behind a gateway of its own."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from warmlane.cli.common import ConfigOption, JsonFlag, LedgerOption, print_json

if TYPE_CHECKING:
    from warmlane.launch import Launch
    from warmlane.ledger import Ledger, Report

# Whatever follows the client's name is the client's, with or without `--`.
RUN_SETTINGS = {"allow_interspersed_args": False}
MAX_LOG_LINES = 20


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND", help="The client and its arguments.")],
    config: ConfigOption = None,
    ledger: LedgerOption = None,
    watch: Annotated[bool, typer.Option("--watch", help="Record, but make no caching edit.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a coding agent or an SDK program through a gateway, then print its savings to standard error."""
    import logging
    import tempfile
    from collections import deque
    from contextlib import closing, redirect_stdout, suppress

    import uvloop
    from msgspec.structs import replace

    from warmlane.config import load
    from warmlane.launch import plan_launch
    from warmlane.ledger import Ledger, Selection, read_report

    settings = load(config)
    server = replace(
        settings.server, ledger=ledger or settings.server.ledger, watch=watch or settings.server.watch
    )
    launch = plan_launch(command, os.environ, Path.cwd(), replace(settings, server=server))
    os.environ.update(launch.gateway_env)

    log = deque[str](maxlen=MAX_LOG_LINES)

    class Held(logging.Handler):
        """The screen is the client's until it exits."""

        def emit(self, record: logging.LogRecord) -> None:
            log.append(self.format(record))

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[Held()])
    logging.captureWarnings(True)
    with tempfile.TemporaryDirectory(prefix="warmlane-") as folder:
        with closing(Ledger(str(Path(folder, "run.db")))) as own_rows:
            status, location = uvloop.run(_through_gateway(launch, own_rows))
        result = replace(read_report(own_rows.location, Selection()), ledger=location)
    with redirect_stdout(sys.stderr), suppress(OSError):  # the terminal may have hung up
        _print(result, [*launch.notes, *log], status, as_json)
    raise typer.Exit(status)


async def _through_gateway(launch: "Launch", own_rows: "Ledger") -> tuple[int, str]:
    from warmlane.gateway.server import running
    from warmlane.launch.process import run_client

    async with running(launch.config) as gateway:
        # Other gateways may write to the same ledger, and a row does not say whose it is.
        gateway.services.on_record = own_rows.append
        status = await run_client(launch.command(gateway.url), launch.env(gateway.url))
        return status, gateway.services.ledger.label


def _print(result: "Report", notes: list[str], status: int, as_json: bool) -> None:
    from warmlane.cli import report_text
    from warmlane.cli.tables import console, plain

    if as_json:
        print_json(report_text.as_json(result) | {"exit_status": status, "notes": notes})
        return
    out = console()
    for note in notes:
        out.print(plain(f"warmlane: {note}"), soft_wrap=True)
    if result.totals.attempts:
        out.print("", "Warmlane, this run:", report_text.headline(result), sep="\n")
        out.print(
            plain(f"`warmlane report` explains the misses, from {result.ledger}", "dim"), soft_wrap=True
        )
    elif status not in (126, 127):
        out.print("warmlane: no model request came through the gateway")
