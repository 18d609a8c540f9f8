"""When a fleet under pressure lets a request in. Every time constant here follows from the traffic."""

from collections import deque

from msgspec import Struct, field

from warmlane.core.plan import Candidate
from warmlane.core.traffic import Mean

SESSION_TRAFFIC = 0.72  # the share of finished tokens that come back, above which a cache is worth guarding
LARGE = 0.01  # of a replica's cache; a smaller cold prompt evicts too little to wait for
HEADROOM = 0.08  # of the cache, for the conversations in it to grow
PAUSES = 400
PATIENT, IMPATIENT = 0.9, 0.6  # a conversation idle for longer than this share of pauses gives up its place
AGED = 0.5  # of the deadline: from then on a request may push out conversations that are still active
COLD_SHARE = 0.14  # of the tokens served, what such requests may add
AGEING = 0.05  # seconds of prefill that each second of waiting makes up for


class Sessions(Struct):
    """How the conversations of one fleet behave."""

    returned: float = 0
    finished: Mean = field(default_factory=Mean)
    pauses: deque[float] = field(default_factory=lambda: deque(maxlen=PAUSES))
    ordered: list[float] = []
    news: int = 0
    credit: float = 0  # cold tokens that aged requests may still bring in

    def came_back(self, tokens: int, pause_s: float | None) -> None:
        self.returned += tokens
        if pause_s is not None:
            self.pauses.append(pause_s)
            self.news += 1

    def finish(self, tokens: int) -> None:
        before = self.finished.total
        self.finished.add(tokens)
        self.returned *= (self.finished.total - tokens) / before if before else 1

    @property
    def are_agents(self) -> bool:
        """With chat, most prompts never return, and keeping a request out would save nothing."""
        doubt = 8 * self.finished.value(1, 0.001)
        return self.returned + 0.9 * doubt > SESSION_TRAFFIC * (self.finished.total + doubt)

    def idle_s(self, waited_share: float, deadline_s: float) -> float:
        """How long a conversation must have been idle to give way to a request that has waited so long."""
        if len(self.pauses) < 20:
            return deadline_s / 2 * (1 - min(1, waited_share))
        if self.news > len(self.ordered) / 20:
            self.ordered, self.news = sorted(self.pauses), 0
        share = PATIENT + (IMPATIENT - PATIENT) * min(1, waited_share) ** 2
        return self.ordered[int(share * len(self.ordered))]


def lead_s(candidate: Candidate) -> float:
    """How much prefill an engine should have in hand: enough that it never waits for us."""
    return 2 * candidate.speed.base_s


def urgency(prefill_s: float, waited_s: float) -> float:
    """Least first: short prompts go before long ones, but not for ever."""
    return prefill_s - AGEING * waited_s
