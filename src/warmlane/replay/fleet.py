"""One policy, one fleet, one trace: the load, and the figures that come of it."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from msgspec import Struct

from warmlane.core.errors import InputError
from warmlane.replay import peers
from warmlane.replay.clock import VirtualClock
from warmlane.replay.engine import TOKENS_PER_S, Cache, Engine, Job
from warmlane.replay.ours import Warmlane
from warmlane.replay.traces import Trace, Turn
from warmlane.replay.users import MAX_CONTEXT, steps

POLICIES: dict[str, type[peers.Router]] = {
    "warmlane": Warmlane,
    "round_robin": peers.RoundRobin,
    "session_hash": peers.SessionHash,
    "sglang": peers.Sglang,
    "smg": peers.Smg,
    "llm_d_sticky": peers.LlmdSticky,
    "dynamo": peers.Dynamo,
    "dynamo_tuned": peers.DynamoTuned,
}
PROGRESS_STEPS = 50
READ_FACTOR = 0.1  # for `input_cost_ratio`


@dataclass(frozen=True, kw_only=True)
class Setup:
    replicas: int = 8
    cache_tokens: int = 600_000
    speed: float = 1  # for a trace with times of its own
    users: int = 50  # for sessions
    steady: bool = True  # see `users.steps`
    warmup_s: float = 900
    measure_s: float = 3600
    tokens_per_s: float = TOKENS_PER_S
    seed: int = 1


class Figures(Struct):
    hit_rate: float | None
    ttft_mean_s: float | None = None
    ttft_p90_s: float | None = None
    longest_wait_s: float | None = None
    requests_per_s: float | None = None
    input_cost_ratio: float | None = None  # against no caching


class Run:
    def __init__(
        self,
        trace: Trace,
        policy: str | type[peers.Router],
        setup: Setup,
        advance: Callable[[float], None] = lambda _: None,
    ) -> None:
        """`advance` hears of each further share of the run."""
        self.clock, self.jobs, self._rng = VirtualClock(), list[Job](), random.Random(setup.seed)
        engines = [Engine(self.clock, setup.cache_tokens, setup.tokens_per_s) for _ in range(setup.replicas)]
        router = POLICIES[policy] if isinstance(policy, str) else policy
        self._router = router(engines, self.clock, random.Random(setup.seed))
        for engine in engines:
            engine.on_first_token, engine.on_finished = self._router.first_token, self._finished
        if trace.sessions:
            self.start, self.end = setup.warmup_s, setup.warmup_s + setup.measure_s
            self._play_sessions(trace, setup)
        else:
            self.end = self._play_timed(trace.turns, setup.speed)
            self.start = self.end / 5
        for left in reversed(range(PROGRESS_STEPS)):
            self.clock.run_until(self.end * (1 - left / PROGRESS_STEPS))
            advance(1 / PROGRESS_STEPS)

    def figures(self) -> Figures:
        """Waits that were still going on at the end count for as long as they had lasted."""
        measured = [job for job in self.jobs if (job.first_token_at or self.end) >= self.start]
        served = [job for job in measured if job.first_token_at]
        if not served:
            return Figures(None)
        waits = sorted((job.first_token_at or self.end) - job.sent_at for job in measured)
        figures = _of_hits(sum(job.hit_tokens for job in served), sum(job.tokens for job in served))
        figures.ttft_mean_s, figures.ttft_p90_s, figures.longest_wait_s = (
            fmean(waits),
            waits[len(waits) * 9 // 10],
            waits[-1],
        )
        figures.requests_per_s = len(served) / (self.end - self.start)
        return figures

    def pooled(self, cache_tokens: int) -> Figures:
        """The same requests through one LRU cache as large as all of the fleet's: about the best hit rate."""
        cache, hits, tokens = Cache(cache_tokens), 0, 0
        for job in sorted((job for job in self.jobs if job.first_token_at), key=lambda job: job.sent_at):
            if (job.first_token_at or 0) >= self.start:
                hits, tokens = hits + cache.match(job.turn), tokens + job.tokens
            cache.pin(job.turn)
            cache.release(job.turn)
        return _of_hits(hits, tokens) if tokens else Figures(None)

    def _play_timed(self, turns: list[Turn], speed: float) -> float:
        times = sorted({turn.at for turn in turns})
        following = dict(zip(times, [*times[1:], times[-1]], strict=True))
        batched = len(times) < len(turns) / 2  # then each batch is spread over its tick
        for turn in turns:
            at = self._rng.uniform(turn.at, following[turn.at]) if batched else turn.at
            # Every prompt of a trace may begin alike, so a later segment stands for the session.
            session = turn.ids[min(max(1, turn.head), len(turn.ids) - 1)]
            self.clock.call_at((at - times[0]) / speed, partial(self._send, turn, session))
        return max(1, times[-1] - times[0]) / speed

    def _play_sessions(self, trace: Trace, setup: Setup) -> None:
        if not (fitting := playable(trace)):
            raise InputError(f"every session is empty or grows beyond {MAX_CONTEXT:,} tokens")
        pauses = [[turn.pause_s for turn in session] for session in fitting]

        def turns(user: int) -> Iterator[tuple[Turn, int]]:
            for play, session, number, pause_s in steps(pauses, setup.seed, user, steady=setup.steady):
                # Two users who draw one session share no more than its tools.
                turn, key = fitting[session][number], play * setup.users + user + 1
                ids = turn.ids[: turn.head] + [each ^ key << 44 for each in turn.ids[turn.head :]]
                yield Turn(turn.at, ids, turn.ends, turn.output_tokens, turn.head, pause_s), key

        for user in range(setup.users):
            self._next(turns(user))

    def _next(self, turns: Iterator[tuple[Turn, int]]) -> None:
        turn, session = next(turns)
        at = self.clock.now + turn.pause_s
        self.clock.call_at(
            at, lambda: setattr(self._send(turn, session), "on_finished", partial(self._next, turns))
        )

    def _send(self, turn: Turn, session: int) -> Job:
        self.jobs.append(job := Job(turn, session, self.clock.now))
        self._router.submit(job)
        return job

    def _finished(self, job: Job) -> None:
        self._router.finished(job)
        if job.on_finished:
            job.on_finished()


def playable(trace: Trace) -> list[list[Turn]]:
    return [each for each in trace.sessions if each and max(turn.ends[-1] for turn in each) <= MAX_CONTEXT]


def _of_hits(hit_tokens: int, tokens: int) -> Figures:
    return Figures(hit_tokens / tokens, input_cost_ratio=1 - hit_tokens / tokens * (1 - READ_FACTOR))
