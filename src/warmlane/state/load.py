from math import exp

from msgspec import Struct

CROWD_FADES_S = 600


class Load(Struct, gc=False):
    """What we have sent to one target."""

    in_flight: int = 0
    backlog: float = 0
    _crowd: float = 0
    _crowd_at: float = 0

    def crowd(self, now: float) -> float:
        """Conversations, each counted less the longer it has been quiet."""
        return self._crowd * _faded(now - self._crowd_at)

    def join(self, now: float) -> None:
        self._crowd, self._crowd_at = self.crowd(now) + 1, now

    def leave(self, joined_at: float, now: float) -> None:
        self._crowd, self._crowd_at = max(0, self.crowd(now) - _faded(now - joined_at)), now


def _faded(age_s: float) -> float:
    return exp(-age_s / CROWD_FADES_S) if age_s > 0 else 1
