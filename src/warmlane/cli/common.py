"""Options and exits that every command shares."""

import functools
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ParamSpec

import typer

from warmlane.core.errors import InputError

P = ParamSpec("P")

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
ConfigOption = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A TOML configuration.")]
LedgerOption = Annotated[
    str | None,
    typer.Option(
        "--ledger",
        envvar="WARMLANE_LEDGER",
        metavar="PATH_OR_URL",
        help="The ledger. By default a SQLite file in your user data folder.",
    ),
]


def command(run: Callable[P, None]) -> Callable[P, None]:
    """Turn bad input into one line on standard error and exit status 2."""

    @functools.wraps(run)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            run(*args, **kwargs)
        except InputError as error:
            print(f"warmlane: {error}", file=sys.stderr)
            raise typer.Exit(2) from None

    return guarded


def panel_option(panel: str, metavar: str, help: str) -> Any:
    return typer.Option(rich_help_panel=panel, metavar=metavar, help=help)


def parse_count(text: str | int) -> int:
    """A whole number, which may be written as 100k or 2.4M. An option's default arrives as it is."""
    found = re.fullmatch(
        r"(-?\d{1,13}|\d{1,9}\.\d+(?=[km]))([km]?)", str(text).strip().lower().replace("_", "")
    )
    if not found:
        raise typer.BadParameter(f"{text!r} is not a count; write 100000, 100k or 2.4M")
    return round(float(found[1]) * {"": 1, "k": 10**3, "m": 10**6}[found[2]])


def ledger_of(ledger: str | None, config: Path | None) -> str | None:
    if ledger or not config:
        return ledger
    from warmlane.config import load

    return load(config).server.ledger


def print_json(value: object) -> None:
    import msgspec

    print(msgspec.json.format(msgspec.json.encode(value)).decode())
