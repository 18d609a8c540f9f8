"""Sums by day, hour and minute, so that a report reads few rows however long or busy its period."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import ceil, floor
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Dialect,
    Select,
    Table,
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
from warmlane.ledger.schema import attempts, losses, rollups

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
_warm = _read * 2 >= _input
_timed = _row.streamed & _row.ttft_s.is_not(None)
_ttft_ms = cast(_row.ttft_s * 1000, BigInteger)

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
    "added_nano_usd": func.sum(_row.unaided_nano_usd - _cost),
    "ping_nano_usd": func.sum(_cost).filter(_row.kind == "ping"),
    "rent_nano_usd": func.sum(_cost).filter((_row.kind == "rent") | (_row.kind == "cache_object")),
    "lost_nano_usd": func.sum(_row.lost_nano_usd),
    "warm_streams": _count(_timed, _warm),
    "warm_ttft_ms": func.sum(_ttft_ms).filter(_timed, _warm),
    "cold_streams": _count(_timed, ~_warm),
    "cold_ttft_ms": func.sum(_ttft_ms).filter(_timed, ~_warm),
}


@dataclass(frozen=True, eq=False)
class Rollup:
    table: Table
    dimensions: tuple[str, ...]
    measures: dict[str, ColumnElement[Any]]
    condition: ColumnElement[bool]  # which attempts it counts

    def between(self, since: float, until: float, spans: tuple[int, ...] = SPANS) -> Iterator[Select[Any]]:
        """Queries for rows of sums that together count each attempt in the period once."""
        if since >= until:
            return
        if not spans:
            yield self.by_minute().where(_row.started_at >= since, _row.started_at < until)
            return
        span, finer, columns = spans[0], spans[1:], self.table.c
        first, last = ceil(since / span) * span, floor(until / span) * span
        if first >= last:
            yield from self.between(since, until, finer)
            return
        yield select(*columns["start", *self.dimensions, *self.measures]).where(
            columns.span_s == span, columns.start >= first, columns.start < last
        )
        yield from self.between(since, first, finer)
        yield from self.between(last, until, finer)

    def by_minute(self) -> Select[Any]:
        # A cast truncates in SQLite and rounds in PostgreSQL, and not every SQLite has floor().
        near = cast(_row.started_at, BigInteger)
        second = case((near > _row.started_at, near - 1), else_=near)
        names = [
            func.coalesce(_row[name], "") if _row[name].nullable else _row[name] for name in self.dimensions
        ]
        key = [
            (second // MINUTE * MINUTE).label("start"),
            *(c.label(n) for c, n in zip(names, self.dimensions, strict=True)),
        ]
        sums = (total.label(name) for name, total in self.measures.items())
        return select(*key, *sums).where(self.condition).group_by(*key)


TOTALS = Rollup(rollups, DIMENSIONS, MEASURES, true())
LOSSES = Rollup(
    losses,
    (*DIMENSIONS, "cause", "change", "location", "remedy"),
    {
        "requests": func.count(),
        "lost_tokens": func.sum(_row.lost_tokens),
        "lost_nano_usd": func.sum(_row.lost_nano_usd),
        "remedy_nano_usd": func.sum(_row.remedy_nano_usd),
    },
    _row.cause.is_not(None),
)


def add_after(connection: Connection, last_id: int) -> None:
    """Add the attempts after this one to every span. The caller wrote them, and nobody else is writing."""
    for rollup in (TOTALS, LOSSES):
        connection.exec_driver_sql(_add_after_sql(rollup, connection.dialect), (last_id,))


@lru_cache(maxsize=16)
def _add_after_sql(rollup: Rollup, dialect: Dialect) -> str:
    """Compiled once, since SQLAlchemy's work on each execution would cost more than the database's."""
    table, dimensions, measures = rollup.table, rollup.dimensions, rollup.measures
    minutes = rollup.by_minute().where(_row.id > literal_column("{last_id}")).subquery()
    spans = union_all(*(select(literal(span, BigInteger).label("span_s")) for span in SPANS)).subquery()
    start = minutes.c.start // spans.c.span_s * spans.c.span_s
    key = (spans.c.span_s, start, *minutes.c[dimensions])
    sums = select(*key, *(func.sum(minutes.c[name]) for name in measures))
    sums = sums.select_from(minutes.join(spans, true())).group_by(*key)
    insert = table.insert().from_select(["span_s", "start", *dimensions, *measures], sums)
    sql = str(insert.compile(dialect=dialect, compile_kwargs={"literal_binds": True}))
    added = (f"{m} = coalesce({table}.{m} + excluded.{m}, {table}.{m}, excluded.{m})" for m in measures)
    sql += f" ON CONFLICT (span_s, start, {', '.join(dimensions)}) DO UPDATE SET {', '.join(added)}"
    return sql.format(last_id=placeholder(dialect))
