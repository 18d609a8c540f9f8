"""What a running gateway knows and its ledger does not."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from warmlane.core.delivery import PRIOR_WEIGHT, Basis
from warmlane.state.alerts import Alert
from warmlane.state.learnt import Record


class Host(Struct, frozen=True, kw_only=True):
    """Discounts are shares of what warm tokens would have cost fresh."""

    upstream: str
    model: str
    advertised: float | None
    delivered: float | None
    requests: int  # the weight of the evidence, which fades with age
    basis: Basis | None
    is_short: bool  # clearly, and not by bad luck


class Live(Struct, frozen=True, kw_only=True):
    ledger: str
    now: float
    base_urls: Mapping[str, str]  # by environment variable
    alerts: Sequence[Alert]
    records: Sequence[tuple[tuple[str, str], Record]]

    def hosts(self) -> list[Host]:
        """Those that fall short first, then those with the most evidence."""
        hosts = [
            Host(
                upstream=upstream,
                model=model,
                advertised=record.advertised,
                delivered=record.delivery.measured(),
                requests=round(record.delivery.weight),
                basis=record.delivery.basis,
                is_short=_is_short(record),
            )
            for (upstream, model), record in self.records
            if record.advertised is not None or record.delivery.weight
        ]
        return sorted(hosts, key=lambda host: (not host.is_short, -host.requests))


def _is_short(record: Record) -> bool:
    advertised, delivery = record.advertised or 0, record.delivery
    return delivery.weight >= PRIOR_WEIGHT and delivery.discount(advertised) < 0.9 * advertised
