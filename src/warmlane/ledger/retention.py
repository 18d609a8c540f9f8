"""Deletes old attempts and pins, a few at a time. Sums by hour and day stay for ever."""

from math import floor

from sqlalchemy import Connection, delete, func, select

from warmlane.ledger.rollups import DAY, HOUR, MINUTE
from warmlane.ledger.schema import attempts, losses, pins, rollups, upkeep

BATCH_ROWS = 1000
PIN_LIFETIME_S = 90 * DAY
CATCH_UP = 2  # after a leap, our clock runs this many times as fast until it agrees


def pruned_before(connection: Connection) -> int:
    """A whole hour. Before it, only sums by hour and day are complete."""
    return int(connection.execute(select(upkeep.c.pruned_before)).scalar_one())


def prune(connection: Connection, clock: float, retention_s: float) -> bool:
    """Deletes one batch, and says whether there may be more. A retention of 0 keeps every attempt."""
    if (now := _believed_time(connection, clock, retention_s)) is None:
        return False
    lapsed = select(pins.c.key).where(pins.c.used_at < now - PIN_LIFETIME_S).limit(BATCH_ROWS)
    more = connection.execute(delete(pins).where(pins.c.key.in_(lapsed))).rowcount == BATCH_ROWS
    if 0 < retention_s < now:
        more |= _prune_attempts(connection, floor((now - retention_s) / HOUR) * HOUR)
    return more


def _believed_time(connection: Connection, clock: float, retention_s: float) -> float | None:
    """The present, as far as the clock and the newest row agree on it, and with no sudden leap.

    A clock that jumped looks just like a long stop, so either is believed only bit by bit.
    """
    columns = (attempts.c.started_at, pins.c.used_at)
    newest = [at for column in columns if (at := connection.scalar(select(func.max(column)))) is not None]
    if not newest:
        return None
    before = connection.execute(select(upkeep.c.seen_at, upkeep.c.believed_at)).one()
    believed = min(clock, max(newest))
    if before.seen_at is not None:
        leap_s = min(max(retention_s / 20, 5 * MINUTE), DAY) if retention_s else DAY
        step_s = CATCH_UP * min(abs(clock - before.seen_at), leap_s)
        believed = min(max(clock, before.believed_at - step_s), before.believed_at + step_s)
    connection.execute(upkeep.update().values(seen_at=clock, believed_at=believed))
    return float(min(believed, clock, max(newest)))


def _prune_attempts(connection: Connection, cutoff: int) -> bool:
    started_at = attempts.c.started_at
    oldest = select(attempts.c.id, started_at).where(started_at < cutoff).order_by(started_at)
    if not (rows := connection.execute(oldest.limit(BATCH_ROWS)).all()):
        return False
    last_at = int(rows[-1].started_at)
    connection.execute(delete(attempts).where(attempts.c.id.in_([row.id for row in rows])))
    for table in (rollups, losses):
        connection.execute(delete(table).where(table.c.span_s == MINUTE, table.c.start <= last_at))
    hour_end = (last_at // HOUR + 1) * HOUR
    connection.execute(
        upkeep.update().where(upkeep.c.pruned_before < hour_end).values(pruned_before=hour_end)
    )
    return len(rows) == BATCH_ROWS
