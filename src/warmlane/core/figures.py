"""Numbers, times and names as text. What is unknown is a dash, never 0."""

from datetime import UTC, datetime

UNKNOWN = "-"


def money(usd: float | None) -> str:
    """Cents, or more places for the small sums that single requests cost."""
    if usd is None:
        return UNKNOWN
    size = abs(usd)
    places = 2 if size >= 0.1 or size == 0 else 4 if size >= 0.001 else 6
    return f"{'-' if usd < 0 else ''}${size:,.{places}f}"


def percent(share: float | None, places: int = 1) -> str:
    return UNKNOWN if share is None else f"{share:z.{places}%}"


def count(number: int | None) -> str:
    if number is None:
        return UNKNOWN
    for unit, size in (("T", 10**12), ("B", 10**9), ("M", 10**6)):
        if number >= size:
            return f"{number / size:,.1f}{unit}"
    return f"{number:,}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= size:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{seconds:.2f} s"


def when(at: float, pattern: str = "%d %b %H:%M:%S") -> str:
    return datetime.fromtimestamp(at, UTC).strftime(pattern)


def words(name: str) -> str:
    return name.replace("_", " ").capitalize()


def printable(text: str) -> str:
    """Control and invisible characters are spelt out, so that one name cannot pose as another."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
