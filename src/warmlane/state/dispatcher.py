"""Gathers facts for the core's decisions, and remembers what came of them. It does no I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct, field
from xxhash import xxh3_64_intdigest

from warmlane.core import entries
from warmlane.core.decide import decide
from warmlane.core.delivery import Seed
from warmlane.core.edits import Edits
from warmlane.core.hints import hint_for
from warmlane.core.outcome import Outcome
from warmlane.core.placement import prefill_work
from warmlane.core.plan import Candidate, Plan, Policy, Target
from warmlane.core.prompt import Prompt
from warmlane.core.recent import Recent
from warmlane.state.health import Health, Lane
from warmlane.state.learnt import Learnt, Saved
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
    learnt: Saved = field(default_factory=Saved)


class Dispatcher:
    def __init__(self, snapshot: bytes | None = None, seeds: Iterable[Seed] = ()) -> None:
        saved = msgspec.msgpack.decode(snapshot, type=Snapshot) if snapshot else Snapshot()
        self.warmth = Warmth(saved.runs)
        self.health = Health()
        self.learnt = Learnt(saved.learnt, seeds)
        self.loads = defaultdict(Load, saved.loads)
        for load in self.loads.values():
            load.in_flight, load.backlog = 0, 0
        self._suspensions: Recent[Lane, dict[str, float]] = Recent(10_000)
        self._hint_uses: Recent[int, tuple[int, int]] = Recent(10_000)  # the minute, and uses in it
        self.changes = 0

    def snapshot(self) -> bytes:
        return msgspec.msgpack.encode(Snapshot(dict(self.warmth.runs), self.loads, self.learnt.saved()))

    def plan(
        self,
        prompt: Prompt,
        targets: Sequence[Target],
        policy: Policy,
        caller: Caller,
        owner: str | None,
        now: float,
    ) -> Plan:
        scope = _scope(prompt, targets, caller)
        match = self.warmth.match(scope, prompt, now)
        traffic = self.learnt.traffic(prompt.model)
        tokens = round(prompt.tokens * traffic.token_scale())
        candidates = []
        for target in targets:
            load, record = self.loads[target.name], self.learnt.record(target, now)
            down_until, throttled_until = self.health.rests(target, caller.credential, now)
            candidates.append(
                Candidate(
                    target,
                    record.delivery,
                    record.speed,
                    target.rates(tokens, now),
                    match.held.get(target.name, ()),
                    load.backlog,
                    load.in_flight,
                    load.crowd(now),
                    down_until,
                    throttled_until,
                )
            )
        plan = decide(prompt, scope, match, candidates, traffic, policy, owner, now)
        traffic.credit -= plan.trial_cost
        if match.extends and match.home:
            self.loads[match.home].leave(match.last_at, now)  # it joins again wherever it is sent
        if any(target.contract.hint for target in targets):
            plan.hint = hint_for(prompt, scope, match, traffic, self._uses(match.hint, now))
            self._hint_uses.put(plan.hint, (int(now // 60), self._uses(plan.hint, now) + 1))
        return plan

    def send(self, plan: Plan, candidate: Candidate, caller: Caller, now: float) -> Flight:
        load = self.loads[candidate.target.name]
        work = prefill_work(candidate.warm_tokens, plan.prompt.tokens)
        load.in_flight += 1
        load.backlog += work
        load.join(now)
        return Flight(plan, candidate, caller, Outcome(started_at=now), work)

    def accepted(self, flight: Flight, served_by: Target | None = None) -> None:
        """The reply has begun, so the prompt is in that cache. A router may have chosen another host."""
        plan, candidate, started_at = flight.plan, flight.candidate, flight.outcome.started_at
        target, read = (served_by, None) if served_by else (candidate.target, candidate.read)
        left = entries.left_by(plan.prompt, plan.prompt.marks, target.contract, read, started_at)
        self.warmth.record(plan.scope, plan.prompt, target.name, left, started_at, plan.hint)
        self.health.succeeded(candidate.target, flight.caller.credential)
        self.changes += 1

    def prefilled(self, flight: Flight) -> None:
        self.loads[flight.candidate.target.name].backlog -= flight.backlog
        flight.backlog = 0

    def settle(self, flight: Flight, now: float) -> None:
        plan, target, outcome = flight.plan, flight.candidate.target, flight.outcome
        load = self.loads[target.name]
        load.in_flight -= 1
        load.backlog = load.backlog - flight.backlog if load.in_flight else 0
        if outcome.result == "ok" and not target.last_resort:
            self.learnt.observe(plan, flight.candidate, outcome, marked=bool(plan.prompt.marks), now=now)
            self.changes += 1
        elif outcome.result in ("error", "failed"):
            load.leave(outcome.started_at, now)
            self.health.failed(
                target, flight.caller.credential, outcome, now, stateful=bool(plan.prompt.refs)
            )

    def suspend(self, flight: Flight, refused: Edits, now: float) -> None:
        target = flight.candidate.target
        lane = (target.name, target.model, flight.caller.credential)
        until = self._suspensions.get(lane) or {}
        self._suspensions.put(lane, until | dict.fromkeys(refused.optional(), now + SUSPENSION_S))

    def suspended(self, target: Target, caller: Caller, now: float) -> list[str]:
        """The optional edits that this target refused lately."""
        until = self._suspensions.get((target.name, target.model, caller.credential))
        return [name for name, end in until.items() if end > now] if until else []

    def _uses(self, hint: int, now: float) -> int:
        minute, uses = self._hint_uses.get(hint) or (0, 0)
        return uses if minute == now // 60 else 0


def _scope(prompt: Prompt, targets: Sequence[Target], caller: Caller) -> int:
    # An engine caches tokens, so a changed setting or key costs it little and must not move a conversation.
    paid = not any(target.self_hosted for target in targets)
    keyed = prompt.cache_key and all(target.contract.key_splits_cache for target in targets)
    split = (caller.credential, prompt.settings, prompt.cache_key if keyed else 0) if paid else ()
    return xxh3_64_intdigest(ascii((caller.tenant, prompt.model, prompt.salt, split)).encode())
