"""Other routers' policies, written from their documentation. Some see the engines' true caches."""

import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle
from math import ceil, sqrt

from warmlane.replay.clock import VirtualClock
from warmlane.replay.engine import STEP_TOKENS, Engine, Job


class Router:
    def __init__(self, engines: Sequence[Engine], clock: VirtualClock, rng: random.Random) -> None:
        self.engines, self.clock, self.rng = engines, clock, rng

    def submit(self, job: Job) -> None:
        self.choose(job).add(job)

    def choose(self, job: Job) -> Engine:
        raise NotImplementedError

    def first_token(self, job: Job) -> None:
        pass

    def finished(self, job: Job) -> None:
        pass

    def shuffled(self) -> list[Engine]:
        """Ties are broken at random."""
        return self.rng.sample(self.engines, len(self.engines))


class RoundRobin(Router):
    def __init__(self, engines: Sequence[Engine], clock: VirtualClock, rng: random.Random) -> None:
        super().__init__(engines, clock, rng)
        self._turns = cycle(engines)

    def choose(self, job: Job) -> Engine:
        return next(self._turns)


class SessionHash(Router):
    """Rendezvous hashing of a session key, with bounded load."""

    def choose(self, job: Job) -> Engine:
        limit = ceil(1.25 * (sum(engine.in_flight for engine in self.engines) + 1) / len(self.engines))
        order = random.Random(job.session).sample(self.engines, len(self.engines))
        return next(engine for engine in order if engine.in_flight < limit)


class Sglang(Router):
    """SGLang's `cache_aware`, from which smg grew. Its tree never learns of evictions."""

    def __init__(self, engines: Sequence[Engine], clock: VirtualClock, rng: random.Random) -> None:
        super().__init__(engines, clock, rng)
        self._owners: defaultdict[int, Engine | None] = defaultdict(lambda: None)

    def choose(self, job: Job) -> Engine:
        ids, loads = job.turn.ids, [engine.in_flight for engine in self.engines]
        depth = next((index for index, each in enumerate(ids) if each not in self._owners), len(ids))
        balanced = max(loads) - min(loads) <= 64 or max(loads) <= 1.5 * min(loads)
        owner = (
            self._owners[ids[depth - 1]]
            if balanced and depth and job.turn.ends[depth - 1] > 0.3 * job.tokens
            else None
        )
        chosen = owner or min(self.shuffled(), key=lambda engine: engine.in_flight)
        self._owners.update(dict.fromkeys(ids, chosen))
        return chosen


class Smg(Router):
    """smg 1.13's `cache_aware`, with its command line's defaults. Its tree never learns of evictions."""

    REQUEST_S = 1024 / 2000  # what it takes any request to cost
    poll_s: float = 10

    def __init__(self, engines: Sequence[Engine], clock: VirtualClock, rng: random.Random) -> None:
        super().__init__(engines, clock, rng)
        self._holders: dict[int, int] = {}  # of each segment, a bit for each engine
        self._bits = {engine: 1 << number for number, engine in enumerate(engines)}
        self.poll()

    def poll(self) -> None:
        """Its idea of each engine's wait, and of who is overloaded, stands until the next poll."""
        self._waits, self._overloaded = dict[Engine, float](), set[Engine]()
        for engine in self.engines:
            used = min(0.999, engine.cache.pinned_tokens / engine.cache.capacity)
            self._waits[engine] = self.REQUEST_S * len(engine.waiting) + 0.15 * used / (1 - used)
            if len(engine.waiting) >= 8 or used >= 0.8:
                self._overloaded.add(engine)
        self.clock.call_at(self.clock.now + self.poll_s, self.poll)

    def choose(self, job: Job) -> Engine:
        ids, holders, engines = job.turn.ids, self._holders, self.shuffled()
        fit = [engine for engine in engines if engine not in self._overloaded]
        fit = fit or [min(engines, key=lambda engine: engine.in_flight)]
        depth = next((index for index, each in enumerate(ids) if each not in holders), len(ids))
        matched = holders[ids[depth - 1]] if depth and job.turn.ends[depth - 1] > 0.3 * job.tokens else 0
        mean = sum(engine.in_flight for engine in fit) / len(fit)
        spills_above = max(1.5 * mean, mean + min(64, max(4, 2 * sqrt(mean))))
        warm = [engine for engine in fit if matched & self._bits[engine] and engine.in_flight <= spills_above]
        chosen = min(warm or fit, key=self._waits.__getitem__)
        self._waits[chosen] += self.REQUEST_S
        bit = self._bits[chosen]
        holders.update({each: holders.get(each, 0) | bit for each in ids})
        return chosen


class LlmdSticky(Router):
    """Stay with a replica that has most of the prompt, until its queue is 18 s longer than another's."""

    def choose(self, job: Job) -> Engine:
        matches = {engine: engine.match(job.turn) for engine in self.shuffled()}
        warm = [engine for engine, match in matches.items() if match >= 0.8 * job.tokens]
        others = [engine.queued_tokens for engine in matches if engine not in warm]
        if not warm or (others and min(engine.queued_tokens for engine in warm) - min(others) > 18 * 15_928):
            warm = list(matches)
        return min(warm, key=lambda engine: engine.queued_tokens - matches[engine])


class Dynamo(Router):
    prefill_weight = overlap_credit = 1

    def choose(self, job: Job) -> Engine:
        def cost(engine: Engine) -> float:
            prefill = engine.queued_tokens + job.tokens - self.overlap_credit * engine.match(job.turn)
            return (
                self.prefill_weight * prefill + engine.cache.pinned_tokens + engine.cache.unpinned(job.turn)
            )

        return min(self.shuffled(), key=cost)


class DynamoTuned(Dynamo):
    """With the weights that did best on these traces, and its router queue on."""

    prefill_weight, overlap_credit = 32, 6

    def __init__(self, engines: Sequence[Engine], clock: VirtualClock, rng: random.Random) -> None:
        super().__init__(engines, clock, rng)
        self._held: dict[Job, int] = {}  # uncached tokens

    def submit(self, job: Job) -> None:
        self._held[job] = job.tokens - max(engine.match(job.turn) for engine in self.engines)
        self.first_token(job)

    def first_token(self, job: Job) -> None:
        while self._held and any(engine.queued_tokens <= 0.1 * STEP_TOKENS for engine in self.engines):
            del self._held[shortest := min(self._held, key=self._held.__getitem__)]
            super().submit(shortest)
