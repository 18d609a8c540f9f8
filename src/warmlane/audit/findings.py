"""An audit's result, as it is printed and as routing starts from it."""

from msgspec import Struct

from warmlane.audit.budget import Source
from warmlane.audit.evidence import Evidence
from warmlane.audit.limits import Bracket
from warmlane.audit.samples import Sample
from warmlane.audit.stages import Stage
from warmlane.core.bill import token_rates
from warmlane.core.contract import Contract, Format
from warmlane.core.delivery import Seed
from warmlane.core.money import Rates


class Advertised(Struct):
    discount: float | None = None  # on a cached token, against a fresh one with any write premium
    lifetime_s: float | None = None
    min_tokens: int | None = None

    @classmethod
    def of(cls, contract: Contract, rates: Rates | None, *, marked: bool) -> "Advertised":
        fresh, read = token_rates(rates, contract, marked=marked) if rates else (0, 0)
        lifetime = (
            contract.markers.lifetimes[0].seconds if marked and contract.markers else contract.lifetime_s
        )
        return cls(round(1 - read / fresh, 4) if fresh else None, lifetime, contract.min_tokens or None)


class Findings(Evidence, kw_only=True):
    origin: str
    provider: str
    model: str
    format: Format
    host: str | None  # behind a router
    at: float
    advertised: Advertised
    computed_discount: float | None = None  # what the reported counts come to at list prices
    lifetime_s: Bracket | None = None
    min_tokens: Bracket | None = None
    keys_share_cache: bool | None = None
    requests: int = 0
    failed_requests: int = 0
    spent_usd: float | None = None
    spent_source: Source | None = None
    notes: list[str] = []
    error: str | None = None  # why the host could not be probed at all
    stage: Stage | None = None  # the one that the verdict rests on
    samples: list[Sample] = []
    hosts: list["Findings"] = []

    def everyone(self) -> list["Findings"]:
        return [self, *self.hosts]

    def seeds(self) -> list[Seed]:
        return [
            Seed(
                origin=each.origin,
                model=each.model,
                host=each.host,
                discount=each.mean_saving,
                hit_share=each.hit_share or 0,
                probes=each.warm_probes,
                at=each.at,
            )
            for each in self.everyone()
            if each.verdict != "inconclusive"
        ]
