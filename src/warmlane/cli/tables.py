"""Figures and tables for the terminal. This imports Rich, so import it only when a command runs."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

UNKNOWN = "-"


def console() -> Console:
    """A console that prints strings as they are: no markup, emoji codes or highlighting."""
    return Console(markup=False, emoji=False, highlight=False)


def table(name: str, *figures: str) -> Table:
    """A column of names, which fold when space is short, then columns of figures, which never do."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    grid.add_column(plain(name), overflow="fold")
    for heading in figures:
        grid.add_column(plain(heading), justify="right", no_wrap=True)
    return grid


def plain(text: str, style: str = "") -> Text:
    """Text that somebody else chose. Control and invisible characters are spelt out, not obeyed."""
    return Text("".join(char if char.isprintable() else ascii(char)[1:-1] for char in text), style)


def money(usd: float | None) -> str:
    """Cents, or more places for the small sums that single requests cost."""
    if usd is None:
        return UNKNOWN
    size = abs(usd)
    places = 2 if size >= 0.1 or size == 0 else 4 if size >= 0.001 else 6
    return f"{'-' if usd < 0 else ''}${size:,.{places}f}"


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.1%}"


def tokens(count: int | None) -> str:
    if count is None:
        return UNKNOWN
    for unit, size in (("T", 10**12), ("B", 10**9), ("M", 10**6)):
        if count >= size:
            return f"{count / size:,.1f}{unit}"
    return f"{count:,}"
