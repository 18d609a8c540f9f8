"""The newest requests of a view."""

from collections.abc import Iterator
from math import ceil
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Table, select, tuple_

from warmlane.dashboard.view import ANY_CAUSE, View
from warmlane.ledger.retention import pruned_before
from warmlane.ledger.rollups import MINUTE, SPANS
from warmlane.ledger.schema import attempts, losses, rollups

_row = attempts.c


def read_recent(connection: Connection, view: View, steps: range, limit: int) -> list[Row[Any]]:
    wanted, until = [_row.final, _row.kind == "request", *_matching(view, attempts)], float(steps.stop)
    if view.before and (at := connection.scalar(select(_row.started_at).where(_row.id == view.before))):
        wanted.append(tuple_(_row.started_at, _row.id) < (at, view.before))
        until = min(until, at + 1)
    newest = attempts.select().where(*wanted).order_by(_row.started_at.desc(), _row.id.desc())
    found: list[Row[Any]] = []
    since = max(steps.start, pruned_before(connection))
    for minute in _minutes(connection, view, since, until, SPANS):
        within = newest.where(_row.started_at >= minute, _row.started_at < min(until, minute + MINUTE))
        found += connection.execute(within.limit(limit - len(found)))
        if len(found) == limit:
            break
    return found


def _minutes(
    connection: Connection, view: View, since: int, until: float, spans: tuple[int, ...]
) -> Iterator[int]:
    """Those that hold a match, newest first. With the rollups as an index, a rare match costs no scan."""
    table, span = losses if view.cause else rollups, spans[0]
    start = table.c.start
    period = table.c.span_s == span, start > since - span, start < ceil(until)
    query = select(start).distinct().where(*period, *_matching(view, table)).order_by(start.desc())
    for each in connection.scalars(query).all():
        if span == MINUTE:
            yield each
        else:
            yield from _minutes(connection, view, max(since, each), min(until, each + span), spans[1:])


def _matching(view: View, table: Table) -> Iterator[ColumnElement[bool]]:
    yield from (table.c[dimension] == name for dimension, name in view.names.items())
    if view.cause:
        yield table.c.cause.is_not(None) if view.cause == ANY_CAUSE else table.c.cause == view.cause
