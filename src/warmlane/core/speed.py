"""How long a host takes to its first token: a running least-squares fit over live requests."""

from msgspec import Struct, field

MEMORY = 200  # requests
REFIT_EVERY = 8

# Seconds for: any request, a thousand units of fresh prefill, the same warm, a hundred tokens of output.
PRIOR = (0.1, 0.055, 0.005, 2.0)
PRIOR_WEIGHT = 0.01
UNITS = (1, 1000, 1000, 100)


class Speed(Struct):
    count: int = 0
    at: float = 0
    rest_s: float = 0  # from the first token to the last
    fit: tuple[float, ...] = PRIOR
    sums: list[float] = field(default_factory=lambda: [0.0] * 20)  # the normal equations, row by row

    @property
    def base_s(self) -> float:
        return self.fit[0]

    @property
    def fresh_s(self) -> float:
        return self.fit[1] / UNITS[1]

    @property
    def warm_s(self) -> float:
        return self.fit[2] / UNITS[2]

    def first_token_s(self, fresh: float, warm: float, output_tokens: float) -> float:
        return (
            self.base_s + self.fresh_s * fresh + self.warm_s * warm + self.fit[3] / UNITS[3] * output_tokens
        )

    def hit_share(self) -> float | None:
        """How much of the time for a warm prefix the host saves, once there is enough to go by."""
        return max(0, 1 - self.warm_s / self.fresh_s) if self.count >= 4 and self.fresh_s else None

    def observe(self, fresh: float, warm: float, output_tokens: int, seconds: float, now: float) -> None:
        """`output_tokens` are those produced before the first byte: all of a whole reply's."""
        terms = (1, fresh / UNITS[1], warm / UNITS[2], output_tokens / UNITS[3])
        expected = self.first_token_s(fresh, warm, output_tokens) if self.count else 0
        # Errors count in proportion, so that one stall does not outweigh a hundred ordinary requests.
        weight = 1 / max(seconds, expected, 0.01) ** 2
        row, kept = (*terms, seconds), 1 - 1 / MEMORY
        new = [weight * term * value for term in terms for value in row]
        self.sums = [old * kept + added for old, added in zip(self.sums, new, strict=True)]
        self.count, self.at = self.count + 1, now
        if self.count < REFIT_EVERY or self.count % REFIT_EVERY == 0:
            self._refit()

    def _refit(self) -> None:
        rows = [self.sums[start : start + 5] for start in range(0, 20, 5)]
        for i, prior in enumerate(PRIOR):
            pull = PRIOR_WEIGHT / prior**2 if i != 2 else PRIOR_WEIGHT / PRIOR[1] ** 2
            rows[i][i] += pull
            rows[i][4] += pull * prior
        for i in range(4):  # Gauss-Jordan; the prior keeps every pivot positive
            pivot = rows[i] = [value / rows[i][i] for value in rows[i]]
            rows = [
                row if row is pivot else [a - row[i] * b for a, b in zip(row, pivot, strict=True)]
                for row in rows
            ]
        self.fit = tuple(max(0, row[4]) for row in rows)
