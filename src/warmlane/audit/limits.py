"""Once a cache is found: how long it lasts, how short a prompt it takes, and who shares it."""

from dataclasses import dataclass
from math import ceil, log, sqrt

from msgspec import Struct

from warmlane.audit.evidence import Baseline
from warmlane.audit.prober import Primed, Prober
from warmlane.audit.stages import Trial

# Waits that fall on either side of the usual lifetimes: 5, 10, 30 and 60 minutes.
WAITS_S = (15, 60, 270, 330, 660, 1680, 1920, 3420, 3780, 7500, 21_600, 45_000)
SHORTEST_TOKENS = 64
CLOSE_ENOUGH = 1.1
DOUBT = 0.02  # the chance that every try misses a cache that is there
MAX_TRIES = 8


class Bracket(Struct):
    """The last value that hit and the first that missed. None where none was seen."""

    hit: int | None = None
    missed: int | None = None


@dataclass(frozen=True)
class Limits:
    """Each method fills in its bracket as it goes, so that a cap leaves what was learnt."""

    prober: Prober
    trial: Trial

    async def lifetime(self, found: Bracket, longest_s: int) -> None:
        self.prober.doing = "lifetime"
        for wait in [*(each for each in WAITS_S if self.trial.stage.wait_s < each < longest_s), longest_s]:
            if not (await self._hits(self.trial.stage.tokens, wait))[0]:
                found.missed = wait
                return
            found.hit = wait

    async def minimum(self, found: Bracket) -> None:
        self.prober.doing = "minimum length"
        low, high = SHORTEST_TOKENS, self.trial.stage.tokens
        found.hit = self.trial.evidence.prompt_tokens or high
        while high > CLOSE_ENOUGH * low:
            middle = round(sqrt(low * high))
            hit, tokens = await self._hits(middle, self.trial.stage.wait_s)
            if hit:
                high, found.hit = middle, tokens
            else:
                low, found.missed = middle, tokens

    async def shared_with(self, other_key: str) -> bool:
        self.prober.doing = "second key"
        return (await self._hits(self.trial.stage.tokens, self.trial.stage.wait_s, other_key))[0]

    async def _hits(self, tokens: int, wait_s: float, key: str | None = None) -> tuple[bool, int]:
        """Whether a fresh prefix can be read back, and its length. A read may renew it, so none is reused."""
        evidence, hits, misses = self.trial.evidence, 0, 0
        needed = 2 if evidence.basis == "latency" else 1  # one fast reply may be luck
        miss_share = min(0.9, max(0.1, 1 - (evidence.hit_share or 0)))
        allowed = min(MAX_TRIES, ceil(log(DOUBT) / log(miss_share)))
        counted = tokens
        while hits < needed and misses < allowed:
            if not (first := await self.prober.cold(tokens)):
                continue
            last = first
            for _ in range(self.trial.stage.sightings - 1):
                last = await self.prober.repeat(last) or last
            await self.prober.wait(last.at, wait_s)
            if again := await self.prober.repeat(last, key):
                hit = self._is_hit(first, again)
                hits, misses = hits + hit, misses + (not hit)
                counted = first.sample.usage.input_tokens or tokens
        return hits >= needed, counted

    def _is_hit(self, first: Primed, again: Primed) -> bool:
        evidence = self.trial.evidence
        if evidence.basis != "latency":
            return Baseline([first.sample], self.prober.output_weight).proves_hit(again.sample)
        return again.sample.ttft_s < sqrt((evidence.cold_ttft_s or 0) * (evidence.warm_ttft_s or 0))
