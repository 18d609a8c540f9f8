"""A period cut into equal steps, and the ledger's totals for each."""

from math import ceil
from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, func, select

from warmlane.ledger import Selection, Totals
from warmlane.ledger.report import by_step, totals_of
from warmlane.ledger.retention import pruned_before
from warmlane.ledger.rollups import DAY, DIMENSIONS, HOUR, MINUTE, SPANS, TOTALS
from warmlane.ledger.schema import attempts, rollups
from warmlane.ledger.selection import summed

STEPS = (MINUTE, 5 * MINUTE, HOUR, 6 * HOUR, DAY)
MAX_STEPS, MIN_STEPS = 60, 6


def last(length_s: int, now: float, pruned_before: int) -> range:
    """The start of each step, up to the one under way. Whole steps are read from rollups alone."""
    step = _step(length_s, hourly=now - length_s < pruned_before)
    end = int(now // step + 1) * step
    return range(end - length_s, end, step)


def whole(first_at: float, last_at: float, pruned_before: int) -> range:
    step = _step(last_at - first_at, hourly=first_at < pruned_before)
    end = int(last_at // step + 1) * step
    return range(min(int(first_at // step) * step, end - MIN_STEPS * step), end, step)


def _step(length_s: float, *, hourly: bool) -> int:
    least = max(length_s / MAX_STEPS, HOUR if hourly else 0)
    return next((step for step in STEPS if step >= least), ceil(least / DAY) * DAY)


class Extent(Struct, frozen=True):
    first_at: float
    last_at: float


def read_extent(connection: Connection) -> Extent | None:
    """To the hour, where rows have been deleted."""
    first_at, last_at = _ends(connection, attempts.c.started_at)
    first_hour, last_hour = _ends(connection, rollups.c.start, rollups.c.span_s == HOUR)
    if first_hour is None:
        return None
    if first_hour < pruned_before(connection):
        return Extent(first_hour, max(last_hour, last_at or 0))
    return None if first_at is None else Extent(first_at, last_at)


def _ends(connection: Connection, column: ColumnElement[Any], *where: ColumnElement[bool]) -> list[Any]:
    # SQLite takes min() and max() from the index only when each stands alone.
    return [connection.scalar(select(end(column)).where(*where)) for end in (func.min, func.max)]


def read_series(connection: Connection, selection: Selection, steps: range) -> list[Totals | None]:
    """None for a step with no traffic."""
    sources = selection.sources(TOTALS, tuple(span for span in SPANS if steps.step % span == 0))
    rows = connection.execute(by_step(sources, steps.step)).mappings() if sources else ()
    found = {sums["step"]: totals_of(sums) for sums in rows}
    return [found.get(start) for start in steps]


def read_names(connection: Connection, steps: range) -> dict[str, list[str]]:
    """The tenants, models and upstreams of the period, the busiest first."""
    if not (sources := Selection(since=steps.start, until=steps.stop).sources(TOTALS)):
        return {}
    chosen = summed(sources, DIMENSIONS, ["attempts"])
    key = chosen.c[DIMENSIONS]
    query = select(*key).group_by(*key).order_by(func.sum(chosen.c.attempts).desc(), *key)
    rows = connection.execute(query).mappings().all()
    return {each: list(dict.fromkeys(row[each] for row in rows if row[each])) for each in DIMENSIONS}
