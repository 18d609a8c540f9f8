"""The experiment: an ordinary stage, then kinder ones for a host that did not pass it."""

from collections import deque
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from warmlane.audit.evidence import MIN_PROBES, Evidence, judge
from warmlane.audit.prober import Primed, Prober, Refused, Truncated
from warmlane.audit.samples import Sample

BATCH = 6


class Stage(Struct, frozen=True, kw_only=True):
    name: str
    tokens: int
    wait_s: float = 0  # from a prefix's last use to its repeat
    held: int = 1  # prefixes that are primed together, to share one wait
    sightings: int = 1  # above 1, a single prefix is sent so often and then serves every repeat


@dataclass
class Trial:
    """A stage, and what it showed."""

    stage: Stage
    samples: list[Sample] = field(default_factory=list)
    evidence: Evidence = field(default_factory=Evidence)


@dataclass
class Experiment:
    prober: Prober
    tokens: int
    patience_s: float
    may_lengthen: bool
    trials: list[Trial] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    async def run(self) -> None:
        """Raises `Stopped` at a cap, with the trials so far left in place."""
        await self.prober.greet(self.tokens)
        while True:
            try:
                return await self._climb()
            except Truncated as cut:
                self.tokens, self.may_lengthen = min(self.tokens, cut.tokens) * 2 // 3, False
                self.trials.clear()
                self.notes.append(
                    f"The host seems to cut prompts to {cut.tokens:,} tokens, which defeats a cache. "
                    f"The probes were shortened to {self.tokens:,}."
                )

    def best(self) -> Trial:
        """A later stage overrules an earlier one only by finding more of a cache."""
        if not self.trials:
            return Trial(Stage(name="prompt", tokens=self.tokens))
        return max(self.trials, key=lambda trial: _standing(trial.evidence))

    async def _climb(self) -> None:
        first = await self._try(Stage(name="prompt", tokens=self.tokens))
        if first not in ("no_cache", "scattered") or not self.patience_s:
            return
        patient = Stage(name="patient", tokens=self.tokens, wait_s=self.patience_s, held=BATCH)
        if await self._try(patient) != "no_cache" or first != "no_cache":
            return
        insistent = replace(patient, name="insistent", held=1, sightings=3)
        if self.may_lengthen:
            try:
                await self._try(replace(insistent, tokens=2 * self.tokens))
                return
            except (Refused, Truncated):  # beyond the model's context
                self.trials.pop()
        await self._try(insistent)

    async def _try(self, stage: Stage) -> str:
        self.trials.append(trial := Trial(stage))
        self.prober.doing = f"{stage.name} stage"
        waiting: deque[Primed] = deque(maxlen=stage.held)
        while not trial.evidence.sure:
            if not waiting:
                await self._prime(trial, waiting)
            else:
                await self._draw(trial, waiting)
                trial.evidence = judge(trial.samples, self.prober.output_weight)
        return trial.evidence.verdict

    async def _prime(self, trial: Trial, waiting: deque[Primed]) -> None:
        stage = trial.stage
        for _ in range(stage.held):
            if primed := await self.prober.cold(stage.tokens):
                trial.samples.append(primed.sample)
                for _ in range(stage.sightings - 1):
                    primed = await self.prober.repeat(primed) or primed
                waiting.append(primed)

    async def _draw(self, trial: Trial, waiting: deque[Primed]) -> None:
        """Wait, and only then draw the lot, so that a repeat and a control meet the same conditions."""
        prober, stage, evidence = self.prober, trial.stage, trial.evidence
        keeps = stage.sightings > 1
        await prober.wait(waiting[0].at, 0 if keeps and evidence.warm_probes else stage.wait_s)
        chance = 0.5 if _needs_controls(evidence, keeps) else 0.75
        if prober.world.random.random() < chance:
            # A prefix is repeated once: sent often, it would warm every replica and hide scattering.
            if probe := await prober.repeat(waiting[0] if keeps else waiting.popleft()):
                trial.samples.append(replace(probe.sample, role="repeat", chance=chance))
                waiting.extend([probe] if keeps else [])
        elif probe := await prober.cold(stage.tokens):
            trial.samples.append(replace(probe.sample, role="control", chance=chance))
            # On a server with one slot it has evicted the last prefix, so it primes the next repeat.
            waiting.extend([probe] if not keeps and (stage.held == 1 or len(waiting) < stage.held) else [])
        elif stage.held == 1 and not keeps:
            waiting.clear()


def _needs_controls(evidence: Evidence, lacks_primers: bool) -> bool:
    """Counts and charges need only a few cold probes. The test of latency needs as many as repeats."""
    if lacks_primers and evidence.cold_probes < MIN_PROBES:
        return True
    return evidence.basis is None and (evidence.warm_probes > 6 or (evidence.speedup or 0) > 1.2)


def _standing(evidence: Evidence) -> tuple[int, bool]:
    match evidence.verdict:
        case "inconclusive":
            return (0 if evidence.basis is None else 2), False
        case "no_cache":
            return 1, evidence.sure
        case "scattered":
            return 3, evidence.sure
    return (4 if evidence.sure else 3), evidence.sure
