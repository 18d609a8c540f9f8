from math import ceil, floor
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import CTE, ColumnElement, union_all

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

    def sums(self, rollup: Rollup, spans: tuple[int, ...] = SPANS) -> CTE | None:
        """Rows of sums, none longer than the first span, that count each selected attempt once."""
        parts = list(rollup.between(*self._period(), spans))
        parts = [part.where(*self._named(part.selected_columns)) for part in parts]
        return union_all(*parts).cte() if parts else None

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


def usd(nano_usd: int | None) -> float | None:
    return None if nano_usd is None else nano_usd / NANO_PER_USD
