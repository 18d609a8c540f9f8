"""Hit rate, spend and savings over a selection of attempts."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    Connection,
    FromClause,
    Select,
    Text,
    cast,
    literal,
    select,
    union_all,
)

from warmlane.core.figures import when
from warmlane.ledger import database, retention, rollups
from warmlane.ledger.losses import Loss, read_losses
from warmlane.ledger.selection import Selection, summed, total, usd

TO_THE_SECOND = "%Y-%m-%d %H:%M:%S UTC"


class Totals(Struct, frozen=True, kw_only=True):
    """A sum covers the attempts where its value is known, and is None if it is known for none."""

    requests: int
    attempts: int
    errors: int
    input_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    hit_rate: float | None
    cost_usd: float | None
    billed_usd: float | None
    computed_usd: float | None  # only of attempts with no billed figure
    no_cache_cost_usd: float | None
    net_savings_usd: float | None
    warmlane_savings_usd: (
        float | None
    )  # estimated: the part that the client's own caching would not have saved
    keep_alive_usd: float | None
    rent_usd: float | None  # with the creation of the objects
    lost_usd: float | None
    warm_ttft_s: float | None  # the mean, over streams that read at least half of their prompt
    cold_ttft_s: float | None
    unpriced_attempts: int
    unreported_cache_attempts: int
    no_usage_attempts: int
    partial_attempts: int


class Report(Struct, frozen=True, kw_only=True):
    """Days are in order of time; the other breakdowns have the greatest spend first."""

    ledger: str  # safe to show
    rounding: str | None = None  # how the period was widened, where its rows had been deleted
    totals: Totals
    misses: list[Loss]  # the dearest cause first
    opt_in_savings_usd: dict[str, float]  # what each feature that is off would have saved, at most
    by_model: dict[str, Totals]
    by_upstream: dict[str, Totals]
    by_day: dict[str, Totals]
    by_tenant: dict[str | None, Totals]  # empty where there are no tenants


def read_report(location: str | None, selection: Selection) -> Report:
    """Only the default ledger may be missing: that is a new user, where any other is a typing slip."""
    with database.reading(location, must_exist=bool(location)) as connection:
        return report_in(connection, database.locate(location).label, selection)


def report_in(connection: Connection | None, label: str, asked: Selection, *, days: bool = True) -> Report:
    groups: dict[str, dict[str, Totals]] = defaultdict(dict)
    misses, remedies = list[Loss](), dict[str, float]()
    selection = asked.widened(retention.pruned_before(connection)) if connection else asked
    if connection and (sources := selection.sources(rollups.TOTALS)):
        misses, remedies = read_losses(connection, selection)
        for sums in connection.execute(_breakdowns(sources, days=days)).mappings():
            if sums["attempts"]:
                groups[sums["dimension"]][sums["name"]] = totals_of(sums)
    tenants = _dearest_first(groups["tenant"])
    return Report(
        ledger=label,
        rounding=_rounding(asked, selection),
        totals=groups["total"].get("") or totals_of(dict.fromkeys(rollups.MEASURES, 0)),
        misses=misses,
        opt_in_savings_usd=remedies,
        by_model=_dearest_first(groups["model"]),
        by_upstream=_dearest_first(groups["upstream"]),
        by_day=dict(sorted((when(int(day), "%Y-%m-%d"), totals) for day, totals in groups["day"].items())),
        by_tenant={name or None: totals for name, totals in tenants.items()} if any(tenants) else {},
    )


def _rounding(asked: Selection, read: Selection) -> str | None:
    ends = {"start": (asked.since, read.since), "end": (asked.until, read.until)}
    moves = [
        f"its {name} from {when(before, TO_THE_SECOND)} to {when(after, TO_THE_SECOND)}"
        for name, (before, after) in ends.items()
        if before is not None and after is not None and before != after
    ]
    if not moves:
        return None
    return f"Only hourly sums are kept that far back, so the period was widened: {', and '.join(moves)}."


def _breakdowns(sources: list[FromClause], *, days: bool) -> CompoundSelect[Any]:
    """Each pass over many rows costs a sort, so the total and all names come from one."""
    named = summed(sources, rollups.DIMENSIONS, rollups.MEASURES).select().cte("named")
    parts = [_breakdown("total", literal(""), named)]
    parts += (_breakdown(each, named.c[each], named).group_by(named.c[each]) for each in rollups.DIMENSIONS)
    if days:
        steps = by_step(sources, rollups.DAY).subquery()
        parts.append(_breakdown("day", cast(steps.c.step, Text), steps).group_by(steps.c.step))
    return union_all(*parts)


def _breakdown(dimension: str, name: ColumnElement[str], source: FromClause) -> Select[*tuple[Any, ...]]:
    return select(literal(dimension).label("dimension"), name.label("name"), *_sums(source))


def by_step(sources: list[FromClause], step_s: int) -> Select[*tuple[Any, ...]]:
    """Sums for each step that had traffic. `step` is its start."""
    starts = summed(sources, ["start"], rollups.MEASURES)
    step = (starts.c.start // step_s * step_s).label("step")
    return select(step, *_sums(starts)).group_by(step)


def _sums(source: FromClause) -> list[ColumnElement[int]]:
    return [total(source.c[name]) for name in rollups.MEASURES]


def totals_of(sums: Mapping[Any, Any]) -> Totals:
    billed, computed = sums["billed_nano_usd"], sums["computed_nano_usd"]
    return Totals(
        **{name: sums[name] for name in Totals.__struct_fields__ if name in rollups.MEASURES},
        hit_rate=sums["hit_tokens"] / sums["hit_or_miss_tokens"] if sums["hit_or_miss_tokens"] else None,
        cost_usd=usd(computed if billed is None else billed + (computed or 0)),
        billed_usd=usd(billed),
        computed_usd=usd(computed),
        no_cache_cost_usd=usd(sums["no_cache_nano_usd"]),
        net_savings_usd=usd(sums["saved_nano_usd"]),
        warmlane_savings_usd=usd(sums["added_nano_usd"]),
        keep_alive_usd=usd(sums["ping_nano_usd"]),
        rent_usd=usd(sums["rent_nano_usd"]),
        lost_usd=usd(sums["lost_nano_usd"]),
        warm_ttft_s=sums["warm_ttft_ms"] / sums["warm_streams"] / 1000 if sums["warm_streams"] else None,
        cold_ttft_s=sums["cold_ttft_ms"] / sums["cold_streams"] / 1000 if sums["cold_streams"] else None,
    )


def _dearest_first(groups: dict[str, Totals]) -> dict[str, Totals]:
    names = sorted(groups, key=lambda name: (-(groups[name].cost_usd or 0), -groups[name].attempts, name))
    return {name: groups[name] for name in names}
