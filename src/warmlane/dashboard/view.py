"""What a page's address asks for."""

from collections.abc import Mapping
from typing import Self, get_args
from urllib.parse import urlencode

from msgspec import Struct
from msgspec.structs import asdict

from warmlane.core.miss import Cause
from warmlane.ledger import Selection
from warmlane.ledger.rollups import DAY, DIMENSIONS, HOUR
from warmlane.ledger.rows import storable_text
from warmlane.ledger.schema import Name

ROOT = "/dashboard"
RANGES = {"hour": HOUR, "day": DAY, "week": 7 * DAY, "month": 30 * DAY, "all": None}
USUAL_RANGE = "day"
ANY_CAUSE = "any"


class View(Struct, frozen=True, kw_only=True):
    range: str = USUAL_RANGE
    model: str | None = None
    upstream: str | None = None
    tenant: str | None = None
    cause: str | None = None
    before: int | None = None  # the row that ended the previous page of requests

    @classmethod
    def parse(cls, query: Mapping[str, str]) -> Self:
        """A value that makes no sense is ignored."""
        period, cause, before = (query.get(name, "") for name in ("range", "cause", "before"))
        return cls(
            range=period if period in RANGES else USUAL_RANGE,
            cause=cause if cause in (ANY_CAUSE, *get_args(Cause)) else None,
            before=int(before) if before.isdecimal() and len(before) < 19 else None,
            **{name: storable_text(query.get(name, ""), Name.length) or None for name in DIMENSIONS},
        )

    @property
    def names(self) -> dict[str, str]:
        return {dimension: name for dimension in DIMENSIONS if (name := getattr(self, dimension))}

    def selection(self, since: float, until: float) -> Selection:
        return Selection(since=since, until=until, **self.names)

    def link(self, page: str = "", **changes: object) -> str:
        fields = asdict(self) | {"before": None} | changes
        query = urlencode({name: value for name, value in fields.items() if value is not None})
        return f"{ROOT}{page}?{query}"
