"""When a repeated prefix is worth renting, and for how long.

Nobody knows how long a burst will last. So we rent once not renting has cost as much as an object does.
"""

from msgspec import Struct

from warmlane.core.contract import Rental
from warmlane.core.money import Rates
from warmlane.core.usage import Usage

IDLE_GAPS = 5  # an object that goes unused for this many usual gaps is given up
TTL_OVER_IDLE = 1.5  # deleting may not stop the rent, so an object is never booked far ahead
GAP_MEMORY = 5  # requests


class Prospect(Struct, eq=False):
    """A prefix that requests keep repeating."""

    place: tuple[str, str, int]  # the target, the path, and a digest of the scope and first segment
    digests: bytes
    last_at: float
    tokens: int = 0
    gap_s: float = 0
    regret_usd: float = 0  # what an object would have saved lately, net of its rent
    proven: bool = False  # its last object paid, so the next burst gets one at once
    refused_until: float = 0
    rented: bool = False

    @property
    def key(self) -> tuple[object, bytes]:
        return self.place, self.digests

    def used(self, terms: "RentalTerms", now: float) -> None:
        gap = max(0, now - self.last_at)
        self.regret_usd = max(0, self.regret_usd - terms.rent_usd(self.tokens, gap))
        if gap < terms.break_even_idle_s or not self.gap_s:  # a longer pause lies between bursts
            self.gap_s += (gap - self.gap_s) / (GAP_MEMORY if self.gap_s else 1)
        self.last_at = now


class RentalTerms(Struct, frozen=True):
    """USD for each token."""

    input: float
    read: float
    implicit_read: float
    creation: float
    rent_per_s: float
    min_ttl_s: float

    @classmethod
    def of(cls, rental: Rental, rates: Rates | None) -> "RentalTerms | None":
        if rates is None or not rates.storage_per_hour:
            return None
        read = rates.cache_read if rental.read_factor is None else rates.input * rental.read_factor
        per_million = (rates.input, read, rates.cache_read, rates.input * rental.write_factor)
        input, read, implicit, creation = (price / 1e6 for price in per_million)
        return cls(input, read, implicit, creation, rates.storage_per_hour / 3600e6, rental.min_ttl_s)

    @property
    def break_even_idle_s(self) -> float:
        """Beyond this, it is cheaper to let an object go and make it again."""
        return max(self.creation, self.input - self.read) / self.rent_per_s

    def rent_usd(self, tokens: int, seconds: float) -> float:
        return tokens * self.rent_per_s * seconds

    def idle_s(self, prospect: Prospect) -> float:
        return max(self.min_ttl_s, min(IDLE_GAPS * prospect.gap_s, self.break_even_idle_s))

    def ttl_s(self, prospect: Prospect) -> int:
        return round(TTL_OVER_IDLE * self.idle_s(prospect))

    def saving_usd(self, tokens: int, implicit_tokens: float) -> float:
        """Of one request that uses an object. It gives up the implicit cache, for its tail too."""
        return tokens * (self.input - self.read) - implicit_tokens * (self.input - self.implicit_read)


def wants_object(prospect: Prospect, terms: RentalTerms, usage: Usage, now: float) -> bool:
    """Take in a request that went without an object."""
    prospect.regret_usd = max(
        0, prospect.regret_usd + terms.saving_usd(prospect.tokens, usage.read_tokens or 0)
    )
    price = prospect.tokens * terms.creation + terms.rent_usd(prospect.tokens, terms.min_ttl_s)
    # With free creation one request would pass that price, though it shows no rate of return.
    sustained = terms.saving_usd(prospect.tokens, 0) > terms.rent_usd(prospect.tokens, prospect.gap_s)
    return now >= prospect.refused_until and sustained and (prospect.proven or prospect.regret_usd >= price)
