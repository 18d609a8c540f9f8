"""How long a host takes to its first token: a running least-squares fit over live requests."""

from operator import mul

from msgspec import Struct, field

MEMORY = 200  # requests
REFIT_EVERY = 8

# Seconds for: any request; a thousand units of fresh prefill, of warm prefix, and of others' prefill ahead
# of it; a hundred tokens of output.
PRIOR = (0.1, 0.055, 0.005, 0.0, 2.0)
SPREAD = (0.1, 0.055, 0.055, 0.055, 2.0)  # how far from the prior each may easily be
PRIOR_WEIGHT = 0.01
TERMS = len(PRIOR)


class Speed(Struct):
    count: int = 0
    at: float = 0
    rest_s: float = 0  # from the first token to the last
    fit: tuple[float, ...] = PRIOR
    sums: list[float] = field(default_factory=lambda: [0.0] * TERMS * (TERMS + 1))  # the normal equations

    @property
    def base_s(self) -> float:
        return self.fit[0]

    @property
    def fresh_s(self) -> float:
        return self.fit[1] / 1000

    @property
    def warm_s(self) -> float:
        return self.fit[2] / 1000

    @property
    def queues(self) -> bool:
        """Whether a prefill has to wait for those before it."""
        return self.count >= REFIT_EVERY and self.fit[3] > 0.4 * self.fit[1] > 0

    def first_token_s(self, fresh: float, warm: float, output_tokens: float, ahead: float = 0) -> float:
        return sum(map(mul, self.fit, _terms(fresh, warm, ahead, output_tokens)), 0.0)

    def hit_share(self) -> float | None:
        """How much of the time for a warm prefix the host saves, once there is enough to go by."""
        return max(0, 1 - self.warm_s / self.fresh_s) if self.count >= 4 and self.fresh_s else None

    def observe(
        self, fresh: float, warm: float, ahead: float, output_tokens: int, seconds: float, now: float
    ) -> None:
        """`output_tokens` are those produced before the first byte: all of a whole reply's."""
        terms = _terms(fresh, warm, ahead, output_tokens)
        expected = self.first_token_s(fresh, warm, output_tokens, ahead) if self.count else 0
        # Errors count in proportion, so that one stall does not outweigh a hundred ordinary requests.
        weight = 1 / max(seconds, expected, 0.01) ** 2
        row, kept = (*terms, seconds), 1 - 1 / MEMORY
        new = [weight * term * value for term in terms for value in row]
        self.sums = [old * kept + added for old, added in zip(self.sums, new, strict=True)]
        self.count, self.at = self.count + 1, now
        if self.count < REFIT_EVERY or self.count % REFIT_EVERY == 0:
            self._refit()

    def _refit(self) -> None:
        rows = [self.sums[start : start + TERMS + 1] for start in range(0, len(self.sums), TERMS + 1)]
        for i, (prior, spread) in enumerate(zip(PRIOR, SPREAD, strict=True)):
            rows[i][i] += PRIOR_WEIGHT / spread**2
            rows[i][TERMS] += PRIOR_WEIGHT / spread**2 * prior
        for i in range(TERMS):  # Gauss-Jordan; the prior keeps every pivot positive
            pivot = rows[i] = [value / rows[i][i] for value in rows[i]]
            rows = [
                row if row is pivot else [a - row[i] * b for a, b in zip(row, pivot, strict=True)]
                for row in rows
            ]
        self.fit = tuple(max(0, row[TERMS]) for row in rows)


def _terms(fresh: float, warm: float, ahead: float, output_tokens: float) -> tuple[float, ...]:
    return 1, fresh / 1000, warm / 1000, ahead / 1000, output_tokens / 100
