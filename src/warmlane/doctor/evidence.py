"""What a few probes show."""

from dataclasses import dataclass, field
from typing import Literal

from warmlane.audit.client import Failure

Basis = Literal["count", "counter", "latency"]

FAST = 0.5  # of the cold time
ALONE = 1.2  # a counter that rose by more prompts than this also counted somebody else's


@dataclass(frozen=True, kw_only=True)
class Probe:
    tokens: int
    ttft_s: float
    read_tokens: int | None  # as the reply says
    computed_tokens: int | None  # by how much the engine's own counter rose meanwhile


@dataclass(frozen=True)
class Pair:
    cold: Probe
    warm: Probe

    @property
    def basis(self) -> Basis | None:
        """What shows that the warm probe hit, if anything does."""
        if (self.warm.read_tokens or 0) > self.cold.tokens / 2:
            return "count"
        computed = self._computed
        return "counter" if computed is not None and computed < self.cold.tokens / 2 else None

    @property
    def missed(self) -> bool:
        computed = self._computed
        counted = computed is not None and computed < ALONE * self.warm.tokens
        return self.basis is None and (counted or self.warm.read_tokens is not None)

    @property
    def _computed(self) -> int | None:
        """A counter that did not move for the cold probe lags, and proves nothing."""
        moves = (self.cold.computed_tokens or 0) > self.cold.tokens / 2
        return self.warm.computed_tokens if moves else None


@dataclass
class Evidence:
    pairs: list[Pair] = field(default_factory=list)
    stranger: Probe | None = None  # the last pair's prompt again, under another salt
    salt_refused: bool = False
    failure: Failure | None = None  # what cut the probes short
    requests: int = 0

    @property
    def basis(self) -> Basis | None:
        if self.pairs and (basis := self.pairs[-1].basis):
            return basis
        timed = self.pairs[1:]  # the first probe may have waited for the model to load
        fast = len(timed) > 1 and all(pair.warm.ttft_s < FAST * pair.cold.ttft_s for pair in timed)
        recomputed = any(pair.missed and pair.warm.computed_tokens for pair in timed)
        return "latency" if fast and not recomputed else None

    @property
    def isolates(self) -> bool | None:
        if self.stranger is None:
            return None
        across = Pair(self.pairs[-1].cold, self.stranger)
        if across.basis:
            return False
        return True if across.missed or self.basis == "count" else None  # SGLang leaves out a count of 0
