"""What times to first token say: whether there is a cache at all, and which repeats hit it."""

from collections.abc import Sequence
from itertools import product
from math import exp, log
from statistics import fmean, median

from warmlane.audit.samples import Sample

ALPHA = 0.002  # the chance that one stage sees a speed-up where there is none
LEAST_GAIN = 0.9  # of the cold time; a host saves this little by remembering how it tokenized

# Each gambler believes in one speed-up, one sharpness and one share of hits.
_GAMBLERS = list(product((1.25, 2, 4), (3, 8), (0.5, 0.99)))


def p_value(samples: Sequence[Sample]) -> float:
    """For "repeats are no faster than controls". It stays valid however often it is looked at.

    Each probe's role was drawn by lot. Gamblers see its time and bet, at fair odds, on how the lot fell.
    If time does not depend on role, their mean wealth is a martingale, whatever the noise, drift or load,
    and by Ville's inequality it ever reaches 1/p with a chance of at most p.
    """
    wealth, best = [1.0] * len(_GAMBLERS), 1.0
    cold: list[float] = []
    for sample in samples:
        if sample.chance is not None and cold:
            gain = log(median(cold) / sample.ttft_s)
            for i, gambler in enumerate(_GAMBLERS):
                odds = _odds_of_repeat(gain, *gambler)
                wealth[i] *= (odds if sample.warm else 1) / (sample.chance * odds + 1 - sample.chance)
            best = max(best, fmean(wealth))
        if not sample.warm:
            cold.append(sample.ttft_s)
    return 1 / best


def _odds_of_repeat(gain: float, speedup: float, sharpness: float, share: float) -> float:
    lean = sharpness * (2 * gain / log(speedup) - 1)
    return share * exp(max(-4, min(4, lean))) + 1 - share


def fast_line(cold: Sequence[float], quantile: float) -> float:
    """A time that at most this share of cold probes beat."""
    return min(LEAST_GAIN * median(cold), sorted(cold)[int(quantile * len(cold))])


def share_under(line: float, times: Sequence[float]) -> float:
    """The chance that one more such time falls under the line, never quite 0 or 1."""
    return (sum(time < line for time in times) + 0.5) / (len(times) + 1)
