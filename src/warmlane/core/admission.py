"""When a fleet under pressure lets a request in. Its times follow from pauses, turnover and the deadline."""

from bisect import bisect
from collections import deque
from collections.abc import Iterable, Sequence
from math import inf

from msgspec import Struct, field

from warmlane.core.placement import prefill_work
from warmlane.core.plan import Candidate
from warmlane.core.traffic import MEMORY, Mean

SESSION_TRAFFIC = 0.72  # the share of finished tokens that come back, above which a cache is worth guarding
LARGE = 0.01  # of a replica's cache; a smaller cold prompt evicts too little to wait for
HEADROOM = 0.08  # of the cache, for the conversations in it to grow
PAUSES = 400
ENOUGH = 8  # pauses, before any conversation is waited for
EARLY = 0.25  # what a request counts for within the grace
GRACE = 0.25  # of the deadline
PATIENT = 0.95  # a conversation that is idle for longer than this share of pauses gives up its place
HASTY = 0.75  # the same before a short line, which is no sign of overload
COLD_SHARE = 0.13  # of the tokens served, what cold requests may add though they push out active ones
BURST = 3  # prompts a replica: how much of that share may be saved up, or owed
LONGEST = 1.35  # deadlines: a line never aims for a shorter longest wait, resending included
SLACK = 2  # a line gets only part of the engines' time
MAX_COLD_SHARE = 0.2  # of the tokens served, beyond which a line is no longer hurried
OVERDRAFT = 2  # caches' worth of cold tokens that may exceed that share, as when everyone starts at once
AGEING = 0.05  # seconds of prefill that each second of waiting makes up for


class Sessions(Struct, eq=False):
    """How the conversations of one fleet behave."""

    returned: float = 0
    returned_at: float = -inf
    finished: Mean = field(default_factory=Mean)
    pauses: deque[float] = field(default_factory=lambda: deque(maxlen=PAUSES))
    lately: deque[tuple[float, int]] = field(default_factory=deque)  # when each finished, and its tokens
    lately_tokens: int = 0
    ordered: list[float] = []
    news: int = 0
    credit: float = 0  # cold tokens that may still come in where there is no room
    debt: float = 0  # cold tokens beyond MAX_COLD_SHARE

    def came_back(self, tokens: int, pause_s: float, now: float) -> None:
        self.returned, self.returned_at, self.news = self.returned + tokens, now, self.news + 1
        self.pauses.append(pause_s)

    def finish(self, tokens: int, now: float, deadline_s: float) -> None:
        """A request counts in full against the returns only once its conversation has had time to return."""
        self.lately.append((now, tokens))
        self.lately_tokens += tokens
        while self.lately[0][0] < now - GRACE * deadline_s or len(self.lately) > PAUSES:
            self.finished.add(tokens := self.lately.popleft()[1])
            self.returned, self.lately_tokens = self.returned * (1 - 1 / MEMORY), self.lately_tokens - tokens

    @property
    def are_agents(self) -> bool:
        """With chat, most prompts never return, and keeping a request out would save nothing."""
        counted = self.finished.total + EARLY * self.lately_tokens
        doubt = (
            ENOUGH
            * (self.finished.total + self.lately_tokens)
            / (self.finished.weight + len(self.lately) + 1)
        )
        return self.returned + doubt >= SESSION_TRAFFIC * counted

    def pause_s(self, share: float) -> float:
        """The time within which this share of conversations return."""
        if len(self.pauses) < ENOUGH:
            return 0
        if self.news > len(self.ordered) / 20:
            self.ordered, self.news = sorted(self.pauses), 0
        return self.ordered[int(share * len(self.ordered))]

    def idle_s(self, *, few: bool) -> float:
        """How long a conversation must have been idle to give way to a cold one."""
        return self.pause_s(HASTY if few else PATIENT)

    def stalled_s(self, idle_for: Iterable[float], prefill_s: float) -> float:
        """How long, in all, conversations that are idle now should expect to wait behind this prefill."""
        pauses, returns = self.ordered, 0.0
        for idle_s in idle_for:
            over = bisect(pauses, idle_s)
            returns += (bisect(pauses, idle_s + prefill_s) - over) / (len(pauses) + 1 - over)
        return returns * prefill_s / 2

    def hurry_at(
        self,
        line: Sequence[tuple[float, float]],
        ahead: float,
        capacity: float,
        work_s: float,
        deadline_s: float,
    ) -> float:
        """The last moment at which a line can start to move. Any sooner, and more would be evicted.

        `line` has each request's start and work, oldest first. The fleet takes `work_s` for a unit of work.
        With no room, all would wait for about a turnover and the line, so nobody should wait longer.
        """
        self.debt = min(self.debt, OVERDRAFT * capacity)
        if self.debt == OVERDRAFT * capacity:
            return inf
        usual = int(self.finished.value(self.lately_tokens / max(1, len(self.lately)), 1)) + 1
        turnover = capacity * prefill_work(0, usual) / usual
        longest_s = max(LONGEST * deadline_s, work_s * (turnover + sum(work for _, work in line)))
        return min(since + longest_s - SLACK * work_s * (ahead := ahead + work) for since, work in line)

    def admit(self, tokens: int, replicas: int, *, cold: bool) -> None:
        limit = BURST * replicas * self.finished.value(tokens, 1)
        self.credit = max(-limit, min(limit, self.credit + (COLD_SHARE - cold) * tokens))
        self.debt = max(0, self.debt + (cold - MAX_COLD_SHARE) * tokens)


def lead_s(candidate: Candidate) -> float:
    """How much prefill an engine should have in hand: enough that it never waits for us."""
    return 2 * candidate.speed.base_s


def urgency(prefill_s: float, waited_s: float) -> float:
    """Least first: short prompts go before long ones, but not for ever."""
    return prefill_s - AGEING * waited_s
