"""Warmlane's own dispatcher and fleet, driven by the virtual clock.

It sees what a real gateway would: digests, sizes, replies' counts and times, and each engine's cache size.
"""

import random
from array import array
from collections.abc import Sequence
from functools import partial

from warmlane.catalog import Catalog
from warmlane.core.plan import Policy, Pool, Target
from warmlane.core.prompt import MARKABLE, Prompt
from warmlane.core.spending import Allowance
from warmlane.core.usage import Usage
from warmlane.replay.clock import VirtualClock
from warmlane.replay.engine import Engine, Job
from warmlane.replay.peers import Router
from warmlane.replay.traces import Turn
from warmlane.state.dispatcher import Dispatcher
from warmlane.state.fleet import RETRY_AFTER_SHARE, Fleet
from warmlane.state.flight import Caller, Flight
from warmlane.state.line import Ticket

MODEL = "replayed"


def prompt_of(turn: Turn, model: str = MODEL) -> Prompt:
    """A trace does not say where the model's first turn is, so we take it to follow the first segment."""
    digests, kinds = array("q", turn.ids).tobytes(), bytes([MARKABLE]) * len(turn.ids)
    return Prompt(
        format="chat",
        model=model,
        digests=digests,
        ends=turn.ends,
        kinds=kinds,
        head=turn.head,
        opening=turn.head + 1,
    )


class Warmlane(Router):
    def __init__(self, engines: Sequence[Engine], clock: VirtualClock, rng: random.Random) -> None:
        super().__init__(engines, clock, rng)
        contract = Catalog().provider("vllm").contract(MODEL, "chat")
        self._engines = {str(number): engine for number, engine in enumerate(engines)}
        targets = [
            Target(
                name=name,
                model=MODEL,
                account=name,
                self_hosted=True,
                contract=contract,
                rates=lambda *_: None,
            )
            for name in self._engines
        ]
        self._pool, self._dispatcher = Pool(targets, Policy()), Dispatcher(now=clock.now + 1)
        self._fleet, self._flights = Fleet(self._dispatcher), dict[Job, Flight]()
        self._timer_at = float("inf")
        for name, engine in self._engines.items():
            self._dispatcher.replicas[name].shadow.report(engine.cache.capacity)

    def submit(self, job: Job) -> None:
        now, caller = self.clock.now, Caller()
        plan = self._dispatcher.plan(prompt_of(job.turn), self._pool, caller, now, Allowance())
        ticket = Ticket(plan, caller, 4 * job.tokens, now, streamed=True)
        ticket.on_verdict = partial(self._decided, job, ticket)
        self._fleet.submit(ticket, now)
        self._wake_later()

    def first_token(self, job: Job) -> None:
        flight, now = self._flights[job], self.clock.now
        flight.outcome.ttft_s, flight.outcome.streamed = now - flight.outcome.started_at, True
        self._dispatcher.prefilled(flight, now)
        self._pump()

    def finished(self, job: Job) -> None:
        flight, now = self._flights.pop(job), self.clock.now
        outcome = flight.outcome
        outcome.result, outcome.duration_s = "ok", now - outcome.started_at
        outcome.usage = Usage(job.tokens, job.hit_tokens, 0, job.turn.output_tokens)
        self._dispatcher.settle(flight, now)
        self._fleet.finished(flight, now)
        self._pump()

    def _decided(self, job: Job, ticket: Ticket) -> None:
        if ticket.verdict == "go" and ticket.flight:
            self._flights[job] = ticket.flight
            self._engines[ticket.flight.candidate.target.name].add(job)
        else:  # a 429, after which the client sends it again
            retry_at = self.clock.now + RETRY_AFTER_SHARE * self._pool.policy.deadline_s
            self.clock.call_at(retry_at, partial(self.submit, job))

    def _pump(self) -> None:
        self._timer_at = self._timer_at if self._timer_at > self.clock.now else float("inf")
        self._fleet.pump(self.clock.now)
        self._wake_later()

    def _wake_later(self) -> None:
        if (at := self._fleet.next_at(self.clock.now)) is not None and at < self._timer_at:
            self._timer_at = at
            self.clock.call_at(at, self._pump)
