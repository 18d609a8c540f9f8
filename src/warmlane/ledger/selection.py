from collections.abc import Iterable, Sequence
from math import ceil, floor
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import BigInteger, ColumnElement, FromClause, Label, Subquery, cast, func, select, union_all

from warmlane.core.money import NANO_PER_USD
from warmlane.ledger.rollups import DIMENSIONS, HOUR, SPANS, Rollup
from warmlane.ledger.rows import storable_text
from warmlane.ledger.schema import Name, Seconds, attempts


class Selection(Struct, frozen=True, kw_only=True):
    """Attempts that started at or after `since` and before `until` (Unix times), with these exact names."""

    since: float | None = None
    until: float | None = None
    tenant: str | None = None
    model: str | None = None
    upstream: str | None = None

    def sources(self, rollup: Rollup, spans: tuple[int, ...] = SPANS) -> list[FromClause]:
        """Rows of sums, none longer than the first span, that count each selected attempt once."""
        parts = list(rollup.between(*self._period(), spans))
        parts = [part.where(*self._named(part.selected_columns)) for part in parts]
        # The first has the longest span, and is read in place. The ends are costly, so are worked out once.
        middle: list[FromClause] = [part.subquery() for part in parts[:1]]
        return [*middle, union_all(*parts[1:]).cte()] if parts[1:] else middle

    def widened(self, pruned_before: int) -> Self:
        """An end that lies among deleted rows moves outwards to a whole hour."""
        since, until = self.since, self.until
        if since is not None and 0 < since < pruned_before:
            since = floor(since / HOUR) * HOUR
        if until is not None and 0 < until < pruned_before:
            until = ceil(until / HOUR) * HOUR
        return replace(self, since=since, until=until)

    def of_attempts(self) -> list[ColumnElement[bool]]:
        since, until = self._period()
        return [attempts.c.started_at >= since, attempts.c.started_at < until, *self._named(attempts.c)]

    def _period(self) -> tuple[float, float]:
        return self.since or 0, Seconds.MAX + 1 if self.until is None else self.until

    def _named(self, columns: Any) -> list[ColumnElement[bool]]:
        names = {dimension: getattr(self, dimension) for dimension in DIMENSIONS}
        return [
            columns[key] == storable_text(name, Name.length)
            for key, name in names.items()
            if name is not None
        ]


def summed(sources: Sequence[FromClause], by: Sequence[str], measures: Iterable[str]) -> Subquery:
    """Each source is grouped alone, so that its own order can save a sort. So a key may recur."""
    return union_all(
        *(
            select(*(key := each.c[tuple(by)]), *(total(each.c[name]) for name in measures)).group_by(*key)
            for each in sources
        )
    ).subquery()


def total(column: ColumnElement[Any]) -> Label[int]:
    """PostgreSQL's sum of integers is a decimal."""
    return cast(func.sum(column), BigInteger).label(column.name)


def usd(nano_usd: int | None) -> float | None:
    return None if nano_usd is None else nano_usd / NANO_PER_USD
