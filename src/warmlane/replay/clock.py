from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count


class VirtualClock:
    def __init__(self) -> None:
        self.now = 0.0
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()

    def call_at(self, at: float, action: Callable[[], object]) -> None:
        heappush(self._events, (at, next(self._order), action))

    def run_until(self, end: float) -> None:
        while self._events and self._events[0][0] <= end:
            self.now, _, action = heappop(self._events)
            action()
        self.now = end
