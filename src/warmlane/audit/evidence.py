"""Samples in, verdict out."""

from collections.abc import Iterable, Sequence
from math import log
from statistics import fmean, median
from typing import Literal

from msgspec import Struct

from warmlane.audit import latency
from warmlane.audit.samples import Sample

Verdict = Literal["no_cache", "scattered", "not_discounted", "unreported", "delivered", "inconclusive"]
Basis = Literal["count", "charge", "latency"]

MIN_PROBES = 5  # warm ones, and as many cold
HIT_TOKENS = 0.25  # of the prompt; Gemini 4 reads back less than half of one this size
HIT_SAVING = 0.05  # of the charge
# Sequential probability ratio tests choose between these shares of hits, at these odds.
RELIABLE, SCATTERED = 0.97, 0.6
SURE, LIKELY = log(150), log(8)
ABSENT = -log(20)  # enough, since later stages look again


class Evidence(Struct, kw_only=True):
    verdict: Verdict = "inconclusive"
    sure: bool = False  # False: the best guess when probing had to stop
    basis: Basis | None = None  # what shows the hits
    discount: float | None = None  # share of the stated charge saved on a hit
    speedup: float | None = None
    hit_share: float | None = None
    p_value: float = 1  # of the speed-up
    warm_probes: int = 0
    cold_probes: int = 0
    hits_by_count: int | None = None
    hits_by_charge: int | None = None
    cold_ttft_s: float | None = None  # medians; the warm one is of the hits, if there are any
    warm_ttft_s: float | None = None
    cold_usd: float | None = None
    warm_usd: float | None = None
    prompt_tokens: int | None = None
    read_tokens: int | None = None
    cold_read_tokens: int | None = None
    mean_saving: float | None = None  # of the warm tokens' fresh price, misses included


class Baseline:
    """What cold probes show, against which a repeat is a hit or a miss."""

    def __init__(self, cold: Sequence[Sample], output_weight: float) -> None:
        self.times = [sample.ttft_s for sample in cold]
        self.tokens = _median(sample.usage.input_tokens for sample in cold)
        # Some hosts count their own preamble as cached on every call.
        self._read = max(sample.usage.read_tokens or 0 for sample in cold)
        self._charged = [sample for sample in cold if sample.usage.stated_usd]
        self._output_weight = output_weight

    def by_count(self, warm: Sample) -> bool | None:
        if (read := warm.usage.read_tokens) is None or not self.tokens:
            return None
        return read - self._read >= HIT_TOKENS * self.tokens

    def by_charge(self, warm: Sample) -> bool | None:
        return None if (saving := self.saving(warm)) is None else saving >= HIT_SAVING

    def saving(self, warm: Sample) -> float | None:
        """The share of its charge that a repeat saved. The cheapest cold rate counts, so that neither a
        cheaper host behind a router nor an off-peak price passes for a cache."""
        if warm.usage.stated_usd is None:
            return None
        peers = [cold for cold in self._charged if cold.served_by == warm.served_by]
        rate = min(((cold.usage.stated_usd or 0) / self.size(cold) for cold in peers), default=None)
        return None if rate is None else 1 - warm.usage.stated_usd / (rate * self.size(warm))

    def size(self, sample: Sample) -> float:
        """In input tokens' worth. A count far below the cold one has left the cached tokens out."""
        usage, usual = sample.usage, self.tokens or 1
        tokens = usage.input_tokens if usage.input_tokens and usage.input_tokens > 0.8 * usual else usual
        return tokens + (self._output_weight * (usage.output_tokens or 0) if self.tokens else 0)

    def proves_hit(self, warm: Sample) -> bool:
        return bool(self.by_count(warm) or self.by_charge(warm))


def judge(samples: Sequence[Sample], output_weight: float = 4) -> Evidence:
    """`output_weight` is the price of an output token, in input tokens."""
    cold = [sample for sample in samples if not sample.warm]
    warm = [sample for sample in samples if sample.warm]
    found = Evidence(warm_probes=len(warm), cold_probes=len(cold), p_value=latency.p_value(samples))
    if not cold or not warm:
        return found
    base = Baseline(cold, output_weight)
    found.hits_by_count = _count(map(base.by_count, warm))
    found.hits_by_charge = _count(map(base.by_charge, warm))
    # One low charge may be a change of price.
    if found.hits_by_count or (found.hits_by_charge or 0) > 1:
        hits = [sample for sample in warm if base.proves_hit(sample)]
        found.basis = "count" if 2 * (found.hits_by_count or 0) > len(hits) else "charge"
        found.hit_share = len(hits) / len(warm)
        lean = _log_odds(len(hits), len(warm), RELIABLE, SCATTERED)
    else:
        hits, lean = _weigh_times(found, base, warm)
    _describe(found, base, cold, warm, hits)
    if min(len(warm), len(cold)) >= MIN_PROBES:
        _conclude(found, lean)
    return found


def _weigh_times(found: Evidence, base: Baseline, warm: list[Sample]) -> tuple[list[Sample], float]:
    """The hits, and the log odds: of a reliable cache against a scattered one if the speed-up is proven,
    or else of a cache against none."""
    proven = found.p_value <= latency.ALPHA
    line = latency.fast_line(base.times, 0.25 if proven else 0.1)
    fast = [sample for sample in warm if sample.ttft_s < line]
    # A miss is timed like a cold probe, so we know how often one is fast by luck.
    luck = latency.share_under(line, base.times)
    if not (proven and fast):
        # The faintest cache that we promise to find halves the time of half the repeats.
        caught = latency.share_under(2 * line, base.times)
        return [], _log_odds(len(fast), len(warm), (luck + caught) / 2, luck)
    found.basis = "latency"
    found.hit_share = max(0, 1 - (1 - len(fast) / len(warm)) / (1 - luck))
    # A hit can be slow too, when the host stalls.
    reliable, scattered = (0.97 * share + luck * (1 - share) for share in (RELIABLE, SCATTERED))
    return fast, _log_odds(len(fast), len(warm), reliable, scattered)


def _conclude(found: Evidence, lean: float) -> None:
    if found.basis is None:
        if lean <= ABSENT:
            found.verdict, found.sure, found.hit_share = "no_cache", True, 0
    elif abs(lean) >= LIKELY:
        found.sure = abs(lean) >= SURE
        if lean < 0:
            found.verdict = "scattered"
        elif found.discount is not None and found.discount < HIT_SAVING:
            found.verdict = "not_discounted"
        else:
            found.verdict = "delivered" if found.basis == "count" else "unreported"


def _describe(
    found: Evidence, base: Baseline, cold: list[Sample], warm: list[Sample], hits: list[Sample]
) -> None:
    shown = hits or warm
    found.cold_ttft_s, found.warm_ttft_s = median(base.times), median(sample.ttft_s for sample in shown)
    found.speedup = found.cold_ttft_s / found.warm_ttft_s
    found.cold_usd = _median(sample.usage.stated_usd for sample in cold)
    found.warm_usd = _median(sample.usage.stated_usd for sample in shown)
    found.prompt_tokens = _whole(base.tokens)
    found.read_tokens = _whole(_median(sample.usage.read_tokens for sample in shown))
    found.cold_read_tokens = _whole(_median(sample.usage.read_tokens for sample in cold))
    if (discount := _median(map(base.saving, shown))) is not None:
        found.discount = round(discount, 4) + 0.0  # never -0.0
        saved = [each * base.size(sample) for sample in warm if (each := base.saving(sample)) is not None]
        found.mean_saving = round(max(-1, min(1, fmean(saved) / (base.tokens or 1))), 4)


def _log_odds(successes: int, trials: int, rate: float, other_rate: float) -> float:
    return successes * log(rate / other_rate) + (trials - successes) * log((1 - rate) / (1 - other_rate))


def _count(answers: Iterable[bool | None]) -> int | None:
    known = [answer for answer in answers if answer is not None]
    return sum(known) if known else None


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def _whole(value: float | None) -> int | None:
    return None if value is None else round(value)
