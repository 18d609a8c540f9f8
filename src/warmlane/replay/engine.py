"""A simulated inference engine. It shares no cache logic with the gateway, so it can prove that wrong.

Continuous batching, first come first served, with an LRU prefix cache that is evicted tail first.
The speeds are about those of a 32B model on two H100s.
"""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import ceil
from operator import sub

from warmlane.replay.clock import VirtualClock
from warmlane.replay.traces import Turn

STEP_TOKENS = 8192
STEP_S = 0.012
DECODE_S_PER_CONTEXT_TOKEN = 24e-9
ADMISSION_S, ADMISSION_S_PER_TOKEN = 0.005, 1e-7
TOKENS_PER_S = 18_000


@dataclass(eq=False, slots=True)
class Job:
    turn: Turn
    session: int
    sent_at: float
    on_finished: Callable[[], object] | None = None
    hit_tokens: int = 0
    queued_tokens: int = 0  # what a router took to be uncached when it sent the job
    position: int = 0
    output_left: int = 0
    first_token_at: float | None = None

    @property
    def tokens(self) -> int:
        return self.turn.ends[-1]


class Cache:
    def __init__(self, capacity: float) -> None:
        self.capacity = capacity
        self.idle: OrderedDict[int, int] = OrderedDict()  # tokens of each segment, least recently used first
        self.pins: Counter[int] = Counter()
        # Sessions may cut the tools that they share differently, so a pin keeps the size that it was charged.
        self._charged: dict[int, int] = {}
        self.idle_tokens = self.pinned_tokens = 0

    def match(self, turn: Turn) -> int:
        idle, pins = self.idle, self.pins
        depth = next(
            (i for i, each in enumerate(turn.ids) if each not in idle and each not in pins), len(turn.ids)
        )
        return turn.ends[depth - 1] if depth else 0

    def unpinned(self, turn: Turn) -> int:
        """The tokens of a prompt that no running request holds."""
        depth = next((i for i, each in enumerate(turn.ids) if each not in self.pins), len(turn.ids))
        return turn.ends[-1] - (turn.ends[depth - 1] if depth else 0)

    def pin(self, turn: Turn) -> None:
        sizes = zip(turn.ids, map(sub, turn.ends, [0, *turn.ends]), strict=True)
        new = {each: size for each, size in sizes if each not in self.pins}
        self._charged |= new
        self.pinned_tokens += sum(new.values()) + turn.output_tokens
        self.idle_tokens -= sum([self.idle.pop(each, 0) for each in turn.ids])
        self.pins.update(turn.ids)
        while self.idle and self.idle_tokens + self.pinned_tokens > self.capacity:
            self.idle_tokens -= self.idle.popitem(last=False)[1]

    def release(self, turn: Turn) -> None:
        pins, freed = self.pins, 0
        for each in reversed(turn.ids):
            if pins[each] > 1:
                pins[each] -= 1
            else:
                pins.pop(each)
                freed += self.idle.setdefault(each, self._charged.pop(each))
        self.idle_tokens += freed
        self.pinned_tokens -= freed + turn.output_tokens


class Engine:
    def __init__(self, clock: VirtualClock, cache_tokens: float, tokens_per_s: float = TOKENS_PER_S) -> None:
        self.cache = Cache(cache_tokens)
        self.on_first_token: Callable[[Job], object] = lambda job: None
        self.on_finished: Callable[[Job], object] = lambda job: None
        self.in_flight = self.queued_tokens = self.computed_tokens = 0
        self._clock, self._tokens_per_s = clock, tokens_per_s
        self.waiting: deque[Job] = deque()
        self._prefilling: deque[Job] = deque()
        self._decoding: list[Job] = []
        self._busy, self._version = False, 0
        self._coasting: tuple[float, float] | None = None  # the start and length of steps that only decode

    def add(self, job: Job) -> None:
        job.queued_tokens = job.tokens - self.match(job.turn)
        self.in_flight += 1
        self.queued_tokens += job.queued_tokens
        self.waiting.append(job)
        if not self._busy:
            self._step()
        elif self._coasting:  # cut the run of steps short
            (start, step_s), self._coasting = self._coasting, None
            steps = max(1, ceil((self._clock.now - start) / step_s))
            self._end_at(start + steps * step_s, steps, [])

    def match(self, turn: Turn) -> int:
        return self.cache.match(turn)

    def _step(self) -> None:
        budget, prefill_s, done = STEP_TOKENS, 0.0, []
        while (
            budget
            and (self._prefilling or (prefill_s := prefill_s + self._admit()) >= 0)
            and self._prefilling
        ):
            job = self._prefilling[0]
            start, end = job.position, min(job.tokens, job.position + budget)
            prefill_s += (end - start) * (1 + (start + end) / 65_536) / self._tokens_per_s
            job.position, budget = end, budget - (end - start)
            self.computed_tokens += end - start
            if end == job.tokens:
                done.append(self._prefilling.popleft())
        step_s = (
            STEP_S + DECODE_S_PER_CONTEXT_TOKEN * sum([job.position for job in self._decoding]) + prefill_s
        )
        self._busy, now = bool(prefill_s or self._decoding), self._clock.now
        if prefill_s:
            self._end_at(now + step_s, 1, done)
        elif self._decoding:
            steps, self._coasting = min(job.output_left for job in self._decoding), (now, step_s)
            self._end_at(now + steps * step_s, steps, [])

    def _admit(self) -> float:
        """Start the next request if it fits. Returns the time that this takes."""
        cache, job = self.cache, self.waiting[0] if self.waiting else None
        if not job or (
            cache.pins
            and cache.pinned_tokens + cache.unpinned(job.turn) + job.turn.output_tokens > cache.capacity
        ):
            return 0
        job.position = job.hit_tokens = min(cache.match(job.turn), job.tokens - 1)
        cache.pin(job.turn)
        self._prefilling.append(self.waiting.popleft())
        return ADMISSION_S + ADMISSION_S_PER_TOKEN * job.tokens

    def _end_at(self, at: float, steps: int, prefilled: list[Job]) -> None:
        self._version += 1
        self._clock.call_at(at, partial(self._end_steps, self._version, steps, prefilled))

    def _end_steps(self, version: int, steps: int, prefilled: list[Job]) -> None:
        if version != self._version:
            return
        self._coasting = None
        for job in self._decoding:
            job.output_left -= steps
        for job in prefilled:
            job.first_token_at, job.output_left = self._clock.now, job.turn.output_tokens - 1
            self.queued_tokens -= job.queued_tokens
            self.on_first_token(job)
        running = self._decoding + prefilled
        self._decoding = [job for job in running if job.output_left > 0]
        for job in running:
            if job.output_left <= 0:
                self.cache.release(job.turn)
                self.in_flight -= 1
                self.on_finished(job)
        self._step()
