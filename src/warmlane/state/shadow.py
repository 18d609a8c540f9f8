"""A model of one replica's KV cache: least recently used goes first, tail first, unless it is running.

It keeps one record a conversation, in the engine's tokens, and is corrected by the hits that replies report.
"""

from collections import OrderedDict, deque
from itertools import islice
from statistics import median

from msgspec import Struct

from warmlane.core.recent import Recent

MAX_RESIDENTS = 20_000
LATEST = 16
SURPRISES_TO_BELIEVE = 3  # one surprise may have any cause


class Resident(Struct, gc=False):
    base: float  # the tokens before these are counted with a later prompt that shares them
    kept: float  # it is cached up to here
    idle_since: float
    running: int = 0
    awaited: int = 0  # requests that we hold will read it


class Shadow:
    def __init__(self, first_slot: int) -> None:
        self.residents: OrderedDict[int, Resident] = OrderedDict()  # least recently used first
        self.reported: float | None = None  # the capacity, by the engine's own word
        self.capacity: float | None = None
        self.used = self.evicted = 0.0
        self._first_slot: float = first_slot
        self._ghosts: Recent[int, float] = Recent(4000)  # how much had been evicted when each went
        self._miss_depths: deque[float] = deque(maxlen=2 * SURPRISES_TO_BELIEVE - 1)
        self._survivals: list[float] = []

    def kept(self, slot: int) -> float:
        if resident := self.residents.get(slot):
            return resident.kept
        # We know nothing of what an earlier gateway process sent, until the cache has turned over.
        inherited = slot < self._first_slot and self.evicted <= (self.capacity or 0)
        return float("inf") if inherited else 0

    def room(self, idle_before: float) -> float:
        """Tokens that are free, or held by conversations that have been idle since before that time."""
        room = (self.capacity or float("inf")) - self.used
        for resident in self.residents.values():
            if not resident.running:
                if resident.idle_since > idle_before or resident.awaited:
                    break
                room += resident.kept - resident.base
        return room

    def idle_for(self, up_to_s: float, now: float) -> list[float]:
        """How long each of the latest conversations has been idle."""
        ages = []
        for resident in islice(reversed(self.residents.values()), LATEST):
            if not resident.running:
                if now - resident.idle_since > up_to_s:
                    break
                ages.append(now - resident.idle_since)
        return ages

    def start(self, slot: int, tokens: float, shares_with: int, shared: float, now: float) -> None:
        resident = self.residents.setdefault(slot, Resident(0, 0, now))
        if slot != shares_with and (other := self.residents.get(shares_with)) and shared > other.base:
            # A shared prefix lives as long as its latest user, so it is counted with that one.
            taken = min(shared, other.kept)
            resident.base, resident.kept, other.base = other.base, taken, taken
        self.used += max(0, tokens - resident.kept)
        resident.kept, resident.running = max(tokens, resident.kept), resident.running + 1
        self.residents.move_to_end(slot)
        if tokens <= (self.capacity or tokens):  # a larger prompt is likely to be refused
            self.fit()

    def finish(self, slot: int, now: float) -> None:
        if resident := self.residents.get(slot):
            resident.running, resident.idle_since = max(0, resident.running - 1), now
            self.residents.move_to_end(slot)

    def cut(self, slot: int, tokens: float) -> None:
        if (resident := self.residents.get(slot)) and not resident.running:
            lost = max(0, resident.kept - max(tokens, resident.base))
            resident.kept, self.used = resident.kept - lost, self.used - lost

    def used_since(self, then: float) -> float:
        return sum(
            each.kept - each.base
            for each in self.residents.values()
            if each.idle_since > then or each.running
        )

    def missed(self, depth: float) -> None:
        """A prompt was gone, though only `depth` tokens had been used since. The cache is no larger."""
        self._miss_depths.append(depth)
        if len(self._miss_depths) >= SURPRISES_TO_BELIEVE:
            believed = max(median(self._miss_depths), (self.reported or 0) * 0.7)
            self.capacity = min(believed, self.capacity or believed)

    def sought(self, slot: int, *, found: bool) -> None:
        """A prompt that we took for evicted came back. If such are still there, the cache is larger."""
        if not found:
            self._survivals.clear()
        elif self.capacity and (evicted_then := self._ghosts.get(slot)) is not None:
            self._survivals.append(self.evicted - evicted_then)
            if len(self._survivals) >= SURPRISES_TO_BELIEVE:
                self.capacity += min(self.capacity, median(self._survivals))
                self._survivals.clear()
                self._miss_depths.clear()

    def report(self, capacity: float | None) -> None:
        if capacity != self.reported:
            self.reported = self.capacity = capacity

    def evicts_at(self, resident_tokens: float) -> None:
        """The engine's events say that it is full at this size."""
        if abs(resident_tokens - (self.reported or 0)) > 0.05 * resident_tokens:
            self.report(resident_tokens)

    def clear(self) -> None:
        self.residents = OrderedDict((slot, each) for slot, each in self.residents.items() if each.running)
        self.used = sum(each.kept - each.base for each in self.residents.values())
        self._first_slot, self._ghosts = float("-inf"), Recent(4000)

    def shrink_to(self, tokens: float) -> None:
        gone, excess = list[int](), self.used - tokens
        for slot, resident in self.residents.items():
            if excess <= 0 and len(self.residents) - len(gone) <= MAX_RESIDENTS:
                break
            if not resident.running:
                own = resident.kept - resident.base
                taken = min(own, excess) if excess > 0 else own
                self._ghosts.put(slot, self.evicted)
                resident.kept, excess = resident.kept - taken, excess - taken
                self.used, self.evicted = self.used - taken, self.evicted + taken
                gone += [slot] * (taken == own)
        for slot in gone:
            del self.residents[slot]

    def fit(self) -> None:
        if self.used > (self.capacity or self.used) or len(self.residents) > MAX_RESIDENTS:
            self.shrink_to(self.capacity or self.used)
