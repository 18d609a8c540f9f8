"""What misses cost, by cause and by place."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct
from sqlalchemy import Connection

from warmlane.core.fixes import fix_for
from warmlane.core.money import NANO_PER_USD
from warmlane.ledger.rollups import LOSSES
from warmlane.ledger.selection import Selection, summed, usd

Sums = tuple[int, int | None, int | None]  # requests, tokens, billionths of a dollar


class Place(Struct, kw_only=True):
    change: str | None
    location: str | None
    requests: int
    lost_tokens: int | None
    lost_usd: float | None
    fix: str


class Loss(Struct, kw_only=True):
    cause: str
    requests: int
    lost_tokens: int | None
    lost_usd: float | None
    fix: str  # that of its dearest place
    places: list[Place]


def read_losses(connection: Connection, selection: Selection) -> tuple[list[Loss], dict[str, float]]:
    """The losses, and what each opt-in feature would have saved of them."""
    if not (sources := selection.sources(LOSSES)):
        return [], {}
    query = summed(sources, ("cause", "change", "location", "remedy"), LOSSES.measures).select()
    found: dict[str, dict[tuple[str, str], list[Sums]]] = defaultdict(lambda: defaultdict(list))
    remedies: dict[str, int] = defaultdict(int)
    for cause, change, location, remedy, requests, tokens, nano_usd, saving in connection.execute(query):
        found[cause][change, location].append((requests, tokens, nano_usd))
        remedies[remedy] += saving or 0
    losses = sorted((_loss(cause, places) for cause, places in found.items()), key=_dearest)
    return losses, {name: saving / NANO_PER_USD for name, saving in remedies.items() if saving}


def _loss(cause: str, by_place: dict[tuple[str, str], list[Sums]]) -> Loss:
    places = []
    for (change, location), rows in by_place.items():
        requests, tokens, nano_usd = _added(rows)
        fix = fix_for(cause, change) or ""
        places.append(
            Place(
                change=change or None,
                location=location or None,
                requests=requests,
                lost_tokens=tokens,
                lost_usd=usd(nano_usd),
                fix=fix,
            )
        )
    places.sort(key=_dearest)
    requests, tokens, nano_usd = _added(row for rows in by_place.values() for row in rows)
    return Loss(
        cause=cause,
        requests=requests,
        lost_tokens=tokens,
        lost_usd=usd(nano_usd),
        fix=places[0].fix,
        places=places,
    )


def _added(rows: Iterable[Sums]) -> Sums:
    known = [[value for value in column if value is not None] for column in zip(*rows, strict=True)]
    return sum(known[0]), sum(known[1]) if known[1] else None, sum(known[2]) if known[2] else None


def _dearest(loss: Loss | Place) -> tuple[float, int, int]:
    return -(loss.lost_usd or 0), -(loss.lost_tokens or 0), -loss.requests
