"""When a fleet under pressure lets a request in. Every time constant here follows from the traffic."""

from collections import deque
from math import inf

from msgspec import Struct, field

from warmlane.core.plan import Candidate
from warmlane.core.traffic import MEMORY, Mean

SESSION_TRAFFIC = 0.72  # the share of finished tokens that come back, above which a cache is worth guarding
LARGE = 0.01  # of a replica's cache; a smaller cold prompt evicts too little to wait for
HEADROOM = 0.08  # of the cache, for the conversations in it to grow
PAUSES = 400
ENOUGH = 8  # pauses, before any conversation is waited for
EARLY = 0.25  # what a request counts for within the grace
GRACE = 0.25  # of the deadline
PATIENT = 0.9  # a conversation that is idle for longer than this share of pauses gives up its place
COLD_SHARE = 0.13  # of the tokens served, what cold requests may add though they push out active ones
BURST = 3  # prompts a replica: how much of that share may be saved up, or owed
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

    def idle_s(self) -> float:
        """How long a conversation must have been idle to give way to a cold one."""
        if len(self.pauses) < ENOUGH:
            return 0
        if self.news > len(self.ordered) / 20:
            self.ordered, self.news = sorted(self.pauses), 0
        return self.ordered[int(PATIENT * len(self.ordered))]

    def admit(self, tokens: int, replicas: int, *, cold: bool) -> None:
        limit = BURST * replicas * self.finished.value(tokens, 1)
        self.credit = max(-limit, min(limit, self.credit + (COLD_SHARE - cold) * tokens))


def lead_s(candidate: Candidate) -> float:
    """How much prefill an engine should have in hand: enough that it never waits for us."""
    return 2 * candidate.speed.base_s


def urgency(prefill_s: float, waited_s: float) -> float:
    """Least first: short prompts go before long ones, but not for ever."""
    return prefill_s - AGEING * waited_s
