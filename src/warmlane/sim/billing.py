"""Prices and bills."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from warmlane.sim.prompt import Usage


@dataclass(frozen=True, slots=True)
class Prices:
    """`input`, `output` and `rent` are USD per million tokens; factors multiply `input`."""

    input: float = 0.0
    output: float = 0.0
    read: float = 0.1  # factor
    # Factor by lifetime. These are the lifetimes that a request may ask for; the first is the default.
    write: Mapping[str, float] = field(default_factory=dict)
    explicit_read: float | None = None  # factor for markers and rented objects, where it differs
    create: float = 1.0  # factor for making a rented object
    rent: float = 0.0  # an hour
    hit_fee: float = 0.0  # USD for each use of a rented object
    long_context: tuple[int, float, float] | None = None  # above these tokens: input and output factors
    off_peak: float = 1.0  # factor outside DeepSeek's peak hours

    def charge(self, usage: Usage, now: float, *, explicit: bool = False, discount: bool = True) -> float:
        """USD for one call. A write price replaces the input price of its tokens."""
        read = self.explicit_read if explicit and self.explicit_read is not None else self.read
        written = sum(n * self.write.get(ttl or "", 1.0) for ttl, n in usage.written_by_ttl.items())
        prompt = self.input * (usage.fresh + usage.read * (read if discount else 1.0) + written)
        reply = self.output * usage.output
        if self.long_context and usage.input > self.long_context[0]:
            prompt, reply = prompt * self.long_context[1], reply * self.long_context[2]
        return (prompt + reply) / 1e6 * (1.0 if self.off_peak == 1 or _is_peak(now) else self.off_peak)


def _is_peak(now: float) -> bool:
    time = datetime.fromtimestamp(now, UTC)
    return time.weekday() < 5 and (1 <= time.hour < 4 or 6 <= time.hour < 10)


@dataclass(slots=True)
class Totals:
    """What a host has truly served and billed."""

    requests: int = 0
    input: int = 0
    read: int = 0
    written: int = 0
    output: int = 0
    tokens_usd: float = 0.0  # inference, and the making of rented objects
    rent_usd: float = 0.0
    no_cache_usd: float = 0.0  # the same inference on a host with no cache

    @property
    def cost_usd(self) -> float:
        return self.tokens_usd + self.rent_usd

    @property
    def hit_rate(self) -> float:
        return self.read / self.input if self.input else 0.0
