"""Gathers facts for the core's decisions, and remembers what came of them. It does no I/O."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from warmlane.core import entries
from warmlane.core.decide import decide
from warmlane.core.edits import Edits
from warmlane.core.outcome import Outcome
from warmlane.core.placement import prefill_work
from warmlane.core.plan import Candidate, Plan, Target
from warmlane.core.prompt import Prompt
from warmlane.core.recent import Recent
from warmlane.state.health import Health, Lane
from warmlane.state.load import Load
from warmlane.state.warmth import Run, Warmth

SUSPENSION_S = 3600


class Caller(Struct, frozen=True):
    tenant: str | None = None
    credential: int = 0  # a digest of the client's own key, where that is what the host sees


class Flight(Struct):
    """An attempt under way."""

    plan: Plan
    candidate: Candidate
    caller: Caller
    outcome: Outcome
    backlog: float


class Snapshot(Struct):
    runs: dict[int, Run] = {}
    loads: dict[str, Load] = {}


class Dispatcher:
    def __init__(self, snapshot: bytes | None = None) -> None:
        saved = msgspec.msgpack.decode(snapshot, type=Snapshot) if snapshot else Snapshot()
        self.warmth = Warmth(saved.runs)
        self.health = Health()
        self.loads = defaultdict(Load, saved.loads)
        for load in self.loads.values():
            load.in_flight, load.backlog = 0, 0
        self._suspensions: Recent[Lane, dict[str, float]] = Recent(10_000)
        self.changes = 0

    def snapshot(self) -> bytes:
        return msgspec.msgpack.encode(Snapshot(dict(self.warmth.runs), self.loads))

    def plan(
        self, prompt: Prompt, targets: Sequence[Target], caller: Caller, owner: str | None, now: float
    ) -> Plan:
        scope = _scope(prompt, targets, caller)
        match = self.warmth.match(scope, prompt, now)
        candidates = []
        for target in targets:
            load, held = self.loads[target.name], match.held.get(target.name, ())
            down, throttled = self.health.rests(target, caller.credential, now)
            candidates.append(
                Candidate(target, held, load.backlog, load.in_flight, load.crowd(now), down, throttled)
            )
        if match.extends and match.home:
            self.loads[match.home].leave(match.last_at, now)  # it joins again wherever it is sent
        return decide(prompt, scope, match, candidates, owner, now)

    def send(self, plan: Plan, candidate: Candidate, caller: Caller, now: float) -> Flight:
        load = self.loads[candidate.target.name]
        work = prefill_work(candidate.warm_tokens, plan.prompt.tokens)
        load.in_flight += 1
        load.backlog += work
        load.join(now)
        return Flight(plan, candidate, caller, Outcome(started_at=now), work)

    def accepted(self, flight: Flight, now: float) -> None:
        """The reply has begun, so the prompt is in that cache."""
        prompt, target, started_at = flight.plan.prompt, flight.candidate.target, flight.outcome.started_at
        left = entries.left_by(prompt, prompt.marks, target.contract, flight.candidate.read, started_at)
        self.warmth.record(flight.plan.scope, prompt, target.name, left, started_at)
        self.health.succeeded(target, flight.caller.credential)
        self.changes += 1

    def prefilled(self, flight: Flight) -> None:
        self.loads[flight.candidate.target.name].backlog -= flight.backlog
        flight.backlog = 0

    def settle(self, flight: Flight, now: float) -> None:
        target, outcome = flight.candidate.target, flight.outcome
        load = self.loads[target.name]
        load.in_flight -= 1
        load.backlog = load.backlog - flight.backlog if load.in_flight else 0
        if outcome.result in ("error", "failed"):
            load.leave(outcome.started_at, now)
            stateful = bool(flight.plan.prompt.refs)
            self.health.failed(target, flight.caller.credential, outcome, now, stateful=stateful)

    def suspend(self, flight: Flight, refused: Edits, now: float) -> None:
        target = flight.candidate.target
        lane = (target.name, target.model, flight.caller.credential)
        until = self._suspensions.get(lane) or {}
        self._suspensions.put(lane, until | dict.fromkeys(refused.optional(), now + SUSPENSION_S))

    def suspended(self, target: Target, caller: Caller, now: float) -> list[str]:
        """The optional edits that this target refused lately."""
        until = self._suspensions.get((target.name, target.model, caller.credential))
        return [name for name, end in until.items() if end > now] if until else []


def _scope(prompt: Prompt, targets: Sequence[Target], caller: Caller) -> int:
    # An engine caches tokens, so a changed setting or key costs it little and must not move a conversation.
    paid = not any(target.self_hosted for target in targets)
    keyed = prompt.cache_key and all(target.contract.key_splits_cache for target in targets)
    split = (caller.credential, prompt.settings, prompt.cache_key if keyed else 0) if paid else ()
    return xxh3_64_intdigest(ascii((caller.tenant, prompt.model, prompt.salt, split)).encode())
