"""How soon prompts of one class come back, learnt from traffic."""

from bisect import bisect_left, bisect_right
from itertools import accumulate
from operator import mul

from msgspec import Struct, field

# Gaps are counted in intervals that end at these times: the steps of a five-minute keep-alive, then hours.
EDGES_S = (*(300 + 285 * step for step in range(6)), 2700, 3600, 7200, 10_800, 21_600, 43_200, 86_400)
STARTS_S = (0, *EDGES_S[:-1])
MEMORY = 4000  # bets
PARENT_WEIGHT = 3  # what the broader class, or the prior, counts for
HISTORY_STEP_S = 30
HISTORY_POINTS = 64

Odds = tuple[float, ...]  # of a return by each edge


def prior(soon: float, after_a_pause: float) -> Odds:
    """`after_a_pause` is the chance of a return in the next five minutes, after five idle ones."""
    hazards = [soon, *(after_a_pause / step for step in range(1, len(EDGES_S)))]
    return tuple(1 - idle for idle in accumulate((1 - hazard for hazard in hazards), mul))


def within(odds: Odds, seconds: float) -> float:
    after = bisect_left(EDGES_S, seconds)
    if after == len(EDGES_S):
        return odds[-1]
    start, before = (EDGES_S[after - 1], odds[after - 1]) if after else (0, 0)
    return before + (odds[after] - before) * (seconds - start) / (EDGES_S[after] - start)


def up_to(odds: Odds, seconds: float) -> Odds:
    """With no return after the interval that holds `seconds`."""
    last = min(bisect_left(EDGES_S, seconds), len(odds) - 1)
    return odds[:last] + odds[last : last + 1] * (len(odds) - last)


class Bet(Struct, array_like=True, eq=False, gc=False):
    """An open question: will another prompt start with these `depth` segments?"""

    depth: int
    at: float
    classes: tuple[int, int]  # the broad one, and the narrow one
    won: bool = False


class Returns(Struct):
    bets: float = 0
    returned: list[float] = field(default_factory=lambda: [0.0] * len(EDGES_S))
    times: list[float] = []  # with `counts`: how many bets had been placed by when
    counts: list[float] = []
    odds: Odds = ()
    odds_at: float = 0
    news: int = 0  # events since `odds` were worked out

    def place(self, now: float) -> None:
        if not self.times or now - self.times[-1] >= HISTORY_STEP_S:
            if len(self.times) >= HISTORY_POINTS:  # older history may be coarser
                del self.times[1 : HISTORY_POINTS // 2 : 2], self.counts[1 : HISTORY_POINTS // 2 : 2]
            self.times.append(now)
            self.counts.append(self.bets)
        self.bets += 1
        self.counts[-1] = self.bets
        self.news += 1
        if self.bets > MEMORY:
            self.bets /= 2
            self.returned = [count / 2 for count in self.returned]
            self.counts = [count / 2 for count in self.counts]

    def win(self, gap_s: float) -> None:
        if (interval := bisect_left(EDGES_S, gap_s)) < len(EDGES_S):
            self.returned[interval] += 1
            self.news += 1

    def current(self, parent: Odds, now: float) -> Odds:
        if not self.odds or self.news > self.bets / 12 or abs(now - self.odds_at) > 60:
            self.odds, self.odds_at, self.news = self._estimate(parent, now), now, 0
        return self.odds

    def _estimate(self, parent: Odds, now: float) -> Odds:
        """Kaplan-Meier, with each interval's hazard drawn toward the parent's."""
        odds: list[float] = []
        idle, left, before, older = 1.0, 1.0, 0.0, self.bets
        for start, end, returned, by_end in zip(STARTS_S, EDGES_S, self.returned, parent, strict=True):
            if not older and not returned:  # no bet is this old, so the rest is the parent's
                share = left / max(1 - before, 1e-9)
                return (*odds, *[1 - share * (1 - each) for each in parent[len(odds) :]])
            # A bet counts for a third as soon as it enters an interval. So a burst of prompts that never
            # repeat stops being written long before its first entry expires.
            entered, older = older, self._older_than(now - end)
            at_risk = max(returned, idle * (entered + self._older_than(now - (start + end) / 2) + older) / 3)
            expected, before = (by_end - before) / max(1 - before, 1e-9), by_end
            left *= 1 - (returned + PARENT_WEIGHT * expected) / (at_risk + PARENT_WEIGHT)
            idle *= 1 - returned / at_risk if at_risk else 1
            odds.append(1 - left)
        return tuple(odds)

    def _older_than(self, time: float) -> float:
        count = bisect_right(self.times, time)
        return self.counts[count - 1] if count else 0
