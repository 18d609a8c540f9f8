"""The options that `report` and `analyze` share."""

import re
import time
from datetime import UTC, date, datetime
from typing import Annotated, Literal

import typer

from warmlane.core.errors import InputError

UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}

CsvFlag = Annotated[bool, typer.Option("--csv", help="Print one table as CSV.")]
By = Annotated[
    Literal["cause", "model", "upstream", "tenant", "day"], typer.Option(help="The table for --csv.")
]
Since = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="An ISO date or time (UTC unless it says), or an age: 7d, 12h."),
]
Until = Annotated[
    str | None, typer.Option(metavar="TIME", help="Spelt like --since. A date includes that whole day.")
]
Model = Annotated[str | None, typer.Option(metavar="NAME", help="Only this model.")]
Upstream = Annotated[str | None, typer.Option(metavar="NAME", help="Only this upstream.")]


def period(since: str | None, until: str | None) -> tuple[float | None, float | None]:
    now = time.time()
    start = None if since is None else _parse_time("--since", since, now)
    end = None if until is None else _parse_time("--until", until, now, date_offset_s=UNIT_S["d"])
    if start is not None and end is not None and start >= end:
        raise InputError(f"--since {since} is not before --until {until}")
    return start, end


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
