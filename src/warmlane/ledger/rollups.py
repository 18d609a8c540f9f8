"""Sums by day, hour and minute, so that a report reads few rows however long or busy its period."""

from collections.abc import Iterator
from functools import cache
from math import ceil, floor
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Dialect,
    Select,
    case,
    cast,
    func,
    literal,
    literal_column,
    select,
    true,
    union_all,
)

from warmlane.ledger.rows import placeholder
from warmlane.ledger.schema import attempts, rollups

MINUTE, HOUR, DAY = 60, 3600, 86400
SPANS = (DAY, HOUR, MINUTE)
DIMENSIONS = ("tenant", "model", "upstream")


def _count(*conditions: ColumnElement[bool]) -> ColumnElement[int]:
    return func.count().filter(*conditions)


_row = attempts.c
_request = _row.kind == "request"
_has_usage = _row.input_tokens.is_not(None)
_cost = func.coalesce(_row.billed_nano_usd, _row.computed_nano_usd)
_read, _input = _row.cache_read_tokens, _row.input_tokens

# The one definition of each sum. SQL's sum() skips nulls, and is null if there is nothing else.
MEASURES: dict[str, ColumnElement[Any]] = {
    "attempts": func.count(),
    "requests": _count(_row.final, _request),
    "errors": _count((_row.result == "error") | (_row.result == "failed")),
    "partial_attempts": _count((_row.result == "cut") | (_row.result == "abandoned")),
    "no_usage_attempts": _count(~_has_usage, _row.result == "ok", _request),
    "unpriced_attempts": _count(_has_usage, _cost.is_(None)),
    "unreported_cache_attempts": _count(_has_usage, _read.is_(None), _request),
    "input_tokens": func.sum(_input),
    "cache_read_tokens": func.sum(_read),
    "cache_write_tokens": func.sum(_row.cache_write_tokens),
    "output_tokens": func.sum(_row.output_tokens),
    # Our own keep-alive pings nearly always hit, and would flatter the hit rate.
    "hit_tokens": func.sum(case((_read <= _input, _read), (_read > _input, _input))).filter(_request),
    "hit_or_miss_tokens": func.sum(_input).filter(_read.is_not(None), _request),
    "billed_nano_usd": func.sum(_row.billed_nano_usd),
    "computed_nano_usd": func.sum(_row.computed_nano_usd).filter(_row.billed_nano_usd.is_(None)),
    "no_cache_nano_usd": func.sum(_row.no_cache_nano_usd),
    "saved_nano_usd": func.sum(_row.no_cache_nano_usd - _cost),
}


def add_newest(connection: Connection, count: int) -> None:
    """Add the last `count` attempts to every span. The caller has just written them, and holds the lock."""
    connection.exec_driver_sql(_add_newest_sql(connection.dialect), (count,))


def between(since: float, until: float) -> list[Select[Any]]:
    """Queries for rows of sums that together count each attempt in the period once."""
    return list(_cover(since, until, SPANS))


def _cover(since: float, until: float, spans: tuple[int, ...]) -> Iterator[Select[Any]]:
    if since >= until:
        return
    if not spans:
        yield _by_minute().where(_row.started_at >= since, _row.started_at < until)
        return
    span, finer = spans[0], spans[1:]
    first, last = ceil(since / span) * span, floor(until / span) * span
    if first >= last:
        yield from _cover(since, until, finer)
        return
    yield select(*rollups.c["start", *DIMENSIONS, *MEASURES]).where(
        rollups.c.span_s == span, rollups.c.start >= first, rollups.c.start < last
    )
    yield from _cover(since, first, finer)
    yield from _cover(last, until, finer)


def _by_minute() -> Select[Any]:
    # A cast truncates in SQLite and rounds in PostgreSQL, and not every SQLite has floor().
    near = cast(_row.started_at, BigInteger)
    second = case((near > _row.started_at, near - 1), else_=near)
    key = (
        (second // MINUTE * MINUTE).label("start"),
        func.coalesce(_row.tenant, "").label("tenant"),
        _row.model,
        _row.upstream,
    )
    return select(*key, *(total.label(name) for name, total in MEASURES.items())).group_by(*key)


@cache
def _add_newest_sql(dialect: Dialect) -> str:
    """Compiled once, since SQLAlchemy's work on each execution would cost more than the database's."""
    newest = select(_row.id).order_by(_row.id.desc()).limit(literal_column("{count}")).subquery()
    minutes = _by_minute().where(_row.id >= select(func.min(newest.c.id)).scalar_subquery()).subquery()
    spans = union_all(*(select(literal(span, BigInteger).label("span_s")) for span in SPANS)).subquery()
    start = minutes.c.start // spans.c.span_s * spans.c.span_s
    key = (spans.c.span_s, start, *minutes.c[DIMENSIONS])
    sums = select(*key, *(func.sum(minutes.c[name]) for name in MEASURES))
    sums = sums.select_from(minutes.join(spans, true())).group_by(*key)
    insert = rollups.insert().from_select(["span_s", "start", *DIMENSIONS, *MEASURES], sums)
    sql = str(insert.compile(dialect=dialect, compile_kwargs={"literal_binds": True}))
    added = (f"{m} = coalesce(rollups.{m} + excluded.{m}, rollups.{m}, excluded.{m})" for m in MEASURES)
    sql += f" ON CONFLICT (span_s, start, {', '.join(DIMENSIONS)}) DO UPDATE SET {', '.join(added)}"
    return sql.format(count=placeholder(dialect))
