"""Cache objects that are paid for by the hour."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from warmlane.sim.content import Piece
from warmlane.sim.errors import Json


@dataclass(slots=True, kw_only=True)
class Rental:
    id: str
    tokens: int
    usd_per_hour: float
    created: float
    expires: float  # use does not move it
    account: str = ""
    model: str = ""
    pieces: Sequence[Piece] = field(default=(), repr=False)
    fields: Json = field(default_factory=dict)  # what the API shows of it: name, displayName and so on
    setup: Json = field(default_factory=dict, repr=False)  # the tools and tool settings that it holds
    deleted: bool = False

    def live(self, now: float) -> bool:
        return not self.deleted and now < self.expires

    def rent_usd(self, now: float) -> float:
        return self.usd_per_hour * max(min(now, self.expires) - self.created, 0) / 3600
