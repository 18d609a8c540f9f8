from math import exp

from msgspec import Struct

from warmlane.core.placement import RUNNING_WORK

CROWD_FADES_S = 600


class Load(Struct, gc=False):
    """What we have sent to one target."""

    in_flight: int = 0
    backlog: float = 0
    pressure: float = 0  # all of it in one number, kept ready for searching a large fleet
    conversations: float = 0  # as of `counted_at`
    counted_at: float = 0

    def restored(self) -> "Load":
        return Load(0, 0, self.conversations, self.conversations, self.counted_at)

    def crowd(self, now: float) -> float:
        """Conversations, each counted less the longer it has been quiet."""
        return self.conversations * exp(min(0, self.counted_at - now) / CROWD_FADES_S)

    def start(self, work: float, now: float) -> None:
        self.conversations, self.counted_at = self.crowd(now) + 1, now
        self.in_flight += 1
        self.prefilled(-work)

    def prefilled(self, work: float) -> None:
        self.backlog = self.backlog - work if self.in_flight else 0
        self.pressure = self.backlog + RUNNING_WORK * self.in_flight + self.conversations

    def finish(self, work: float) -> None:
        self.in_flight -= 1
        self.prefilled(work)

    def leave(self, joined_at: float, now: float) -> None:
        weight = exp(min(0, joined_at - now) / CROWD_FADES_S)
        self.conversations, self.counted_at = max(0, self.crowd(now) - weight), now
