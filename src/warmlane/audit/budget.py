"""The caps. A probe is sent only if the most that it could cost still fits."""

from dataclasses import dataclass, field
from typing import Literal

from warmlane.core.money import Rates, cost_usd
from warmlane.core.usage import Usage

Source = Literal["billed", "computed"]

TEMPLATE_TOKENS = 300  # what a host may put around a prompt
OUTPUT_TOKENS = 32
FIRST_CALL_USD = 0.001  # a guess at the first, very short, call to a host with no list price
MARGIN = 1.5  # for a coarse tokenizer, and for a write premium that a short probe does not show


class Stopped(Exception):
    """The audit can go no further, though what it has seen stands. The message says why."""


@dataclass
class Budget:
    max_usd: float
    max_requests: int
    rates: Rates | None = None
    requests: int = 0
    spent_usd: float = 0
    source: Source | None = None  # of `spent_usd`; None while no price is known
    _output_tokens: int = OUTPUT_TOKENS
    _token_scale: float = 1  # the host's tokens for each of ours
    _charges: dict[int, float] = field(default_factory=dict)  # the highest stated, by a probe's tokens

    def worst_usd(self, tokens: int) -> float:
        """By the list price, or by what the host has really charged if that is more."""
        longest = max(self._charges, default=0)
        # Scaling up a short probe scales up its output and any fee too, so long ones are the better guide.
        scaled = [usd * max(1, tokens / size) for size, usd in self._charges.items() if 2 * size > longest]
        billed = MARGIN * max(scaled, default=0)
        if self.rates is None:
            return billed if self.requests else FIRST_CALL_USD
        most = round(tokens * self._token_scale * MARGIN) + TEMPLATE_TOKENS
        written = most if self.rates.cache_write >= self.rates.input else 0
        return max(billed, cost_usd(Usage(most, 0, written, self._output_tokens), self.rates) or 0)

    def fits(self, tokens: int) -> bool:
        return self.spent_usd + self.worst_usd(tokens) <= self.max_usd

    def admit(self, tokens: int) -> None:
        if self.requests >= self.max_requests:
            raise Stopped(f"Stopped at the cap of {self.max_requests} requests; raise --max-requests.")
        if not self.fits(tokens):
            raise Stopped("Stopped because one more probe might pass the spending cap; raise --max-usd.")
        self.requests += 1

    def settle(self, tokens: int, usage: Usage) -> None:
        """Count a probe that the host may have worked on. Without usage, assume the worst."""
        if usage.stated_usd is not None:
            self.spent_usd += usage.stated_usd
            self.source = self.source or "billed"
            self._charges[tokens] = max(usage.stated_usd, self._charges.get(tokens, 0))
        else:
            # A host that states no charge may not give the discount that its counts imply.
            uncached = Usage(usage.input_tokens, 0, usage.write_tokens, usage.output_tokens)
            listed = cost_usd(uncached, self.rates) if self.rates else None
            if usd := self.worst_usd(tokens) if listed is None else listed:
                self.spent_usd, self.source = self.spent_usd + usd, "computed"
        self._output_tokens = max(self._output_tokens, 2 * (usage.output_tokens or 0))
        self._token_scale = max(self._token_scale, ((usage.input_tokens or 0) - TEMPLATE_TOKENS) / tokens)
