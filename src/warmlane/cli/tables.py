"""Tables for the terminal. This imports Rich, so import it only when a command runs."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from warmlane.core.figures import printable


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
    return Text(printable(text), style)
