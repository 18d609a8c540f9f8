"""Gathers facts for the core's decisions, and remembers what came of them. It does no I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import inf

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from warmlane.core import entries
from warmlane.core.budget import Budget
from warmlane.core.decide import decide
from warmlane.core.delivery import Seed
from warmlane.core.edits import Edits
from warmlane.core.entries import Entry
from warmlane.core.hints import hint_for
from warmlane.core.marking import Marking, manages, mark, read_factor_of
from warmlane.core.outcome import Outcome
from warmlane.core.placement import prefill_work
from warmlane.core.plan import Candidate, Match, Plan, Policy, Target
from warmlane.core.prompt import Prompt
from warmlane.core.recent import Recent
from warmlane.core.returns import Returns, prior
from warmlane.core.spending import Allowance
from warmlane.core.unaided import unaided_usd
from warmlane.state.flight import Caller, Flight
from warmlane.state.health import Health, Lane
from warmlane.state.learnt import Learnt, Saved
from warmlane.state.load import Load
from warmlane.state.odds import Odds
from warmlane.state.warmth import Run, Visit, Warmth

SUSPENSION_S = 3600
UNAIDED = " unaided"
CERTAIN = prior(1, 0)


class Snapshot(Struct):
    runs: dict[int, Run] = {}
    loads: dict[str, Load] = {}
    learnt: Saved = field(default_factory=Saved)
    odds: list[tuple[int, Returns]] = []
    ping_budget: Budget = field(default_factory=Budget)


class Dispatcher:
    def __init__(self, snapshot: bytes | None = None, seeds: Iterable[Seed] = ()) -> None:
        saved = msgspec.msgpack.decode(snapshot, type=Snapshot) if snapshot else Snapshot()
        self.warmth = Warmth(saved.runs)
        self.health = Health()
        self.learnt = Learnt(saved.learnt, seeds)
        self.odds = Odds(saved.odds)
        self.ping_budget = saved.ping_budget
        self.loads = defaultdict(Load, saved.loads)
        for load in self.loads.values():
            load.in_flight, load.backlog = 0, 0
        self._suspensions: Recent[Lane, dict[str, float]] = Recent(10_000)
        self._hint_uses: Recent[int, tuple[int, int]] = Recent(10_000)  # the minute, and uses in it
        self.changes = 0

    def snapshot(self) -> bytes:
        runs, odds = dict(self.warmth.runs), self.odds.classes.items()
        return msgspec.msgpack.encode(Snapshot(runs, self.loads, self.learnt.saved(), odds, self.ping_budget))

    def plan(
        self,
        prompt: Prompt,
        targets: Sequence[Target],
        caller: Caller,
        now: float,
        *,
        policy: Policy,
        allowance: Allowance | None,
        owner: str | None = None,
    ) -> Plan:
        scope = _scope(prompt, targets, caller)
        match = self.warmth.match(scope, prompt, now)
        traffic = self.learnt.traffic(prompt.model)
        prompt.scale = traffic.token_scale()
        candidates = [self._candidate(target, prompt, match, caller, now) for target in targets]
        plan = Plan(prompt=prompt, scope=scope, match=match, candidates=candidates, allowance=allowance)
        decide(plan, traffic, policy, owner, now)
        traffic.credit -= plan.trial_cost
        if match.continues and match.home:
            self.loads[match.home].leave(match.last_at, now)  # it joins again wherever it is sent
        for bet in match.won:
            self.odds.win(bet, now)
            traffic.longest_gap_s = max(traffic.longest_gap_s, now - bet.at)
        if allowance and any(_may_spend(prompt, target, allowance) for target in targets):
            plan.parts = self.odds.parts(prompt, match, now)
        if allowance and any(target.contract.hint for target in targets):
            plan.hint = hint_for(prompt, scope, match, traffic, self._uses(match.hint, now))
            self._hint_uses.put(plan.hint, (int(now // 60), self._uses(plan.hint, now) + 1))
        return plan

    def send(self, plan: Plan, candidate: Candidate, caller: Caller, now: float) -> Flight:
        load = self.loads[candidate.target.name]
        work = prefill_work(candidate.warm_tokens, plan.prompt.tokens)
        load.in_flight += 1
        load.backlog += work
        load.join(now)
        return Flight(plan, candidate, caller, Outcome(started_at=now), plan.prompt, work)

    def marking(self, flight: Flight) -> Marking | None:
        plan = flight.plan
        if not plan.allowance or not manages(plan.prompt, flight.candidate.target.contract, plan.allowance):
            return None
        return mark(plan, flight.candidate, self.learnt.traffic(plan.prompt.model), plan.allowance)

    def edited(self, flight: Flight, edits: Edits) -> None:
        """Note what the request really carries."""
        candidate, prompt = flight.candidate, flight.plan.prompt
        if edits.rental:
            flight.rented = True
            candidate.reads(prompt, Entry(edits.rental.depth, inf, 0, True))
        elif candidate.target.contract.markers:
            flight.prompt = edits.markers.applied(prompt) if edits.markers else prompt
            candidate.reads(
                prompt, entries.readable(flight.prompt, candidate.target.contract, candidate.held)
            )

    def unaided_read_tokens(self, flight: Flight) -> float:
        """What the host's own cache should serve of this request, going by what it has delivered."""
        plan, target = flight.plan, flight.candidate.target
        read = entries.readable(plan.prompt, target.contract, plan.match.held.get(target.name + UNAIDED, ()))
        return plan.prompt.tokens_at(read.depth) * plan.prompt.scale * self._honoured(flight) if read else 0

    def unaided_usd(self, flight: Flight) -> float | None:
        """None where we made no difference."""
        candidate, usage = flight.candidate, flight.outcome.usage
        if not flight.unaided or not candidate.rates:
            return None
        read, left = flight.unaided
        if (
            flight.prompt is flight.plan.prompt
            and not flight.rented
            and _depth(read) == _depth(candidate.read)
        ):
            return None
        # Where the host missed for us, it would have missed for the client.
        missed = not flight.rented and candidate.warm_tokens and usage.read_tokens == 0
        honoured = self._honoured(flight) if flight.rented else 0 if missed else 1
        return unaided_usd(
            flight.plan.prompt, candidate.target.contract, read, left, usage, candidate.rates, honoured
        )

    def look_again(self, flight: Flight, seen_depth: int, now: float) -> None:
        """For a request that found another with the same first `seen_depth` segments under way."""
        plan, candidate = flight.plan, flight.candidate
        match = self.warmth.match(plan.scope, plan.prompt, now)
        for bet in match.won:
            self.odds.win(bet, now)
        plan.match = replace(plan.match, depth=max(seen_depth, match.depth), extends=False, held=match.held)
        candidate.held = match.held.get(candidate.target.name, ())
        candidate.reads(plan.prompt, entries.deepest(plan.prompt, candidate.target.contract, candidate.held))
        if plan.parts:
            # What they share is in demand now. What this one adds is for a later turn to write.
            shared = self.odds.parts(plan.prompt, plan.match, now)[:1]
            plan.parts = [replace(part, odds=CERTAIN) for part in shared if part.seen]

    def accepted(self, flight: Flight, served_by: Target | None = None) -> None:
        """The prompt is in the host's cache now. A router may have chosen another host."""
        plan, candidate, at = flight.plan, flight.candidate, flight.outcome.started_at
        target, read = (served_by, None) if served_by else (candidate.target, candidate.read)
        flight.left = [] if flight.rented else entries.left_by(flight.prompt, target.contract, read, at)
        visit = Visit(target.name, {target.name: flight.left}, plan.hint)
        visit.turn += plan.match.turn if plan.match.continues else 0
        if plan.parts or target.contract.rental:
            visit.bets = flight.bets = [self.odds.bet_on(part, at) for part in plan.parts]
            # A second set of entries follows what the client's own request would have cached.
            shadow = target.name + UNAIDED
            read = entries.readable(plan.prompt, target.contract, plan.match.held.get(shadow, ()))
            visit.entries[shadow] = entries.left_by(plan.prompt, target.contract, read, at)
            flight.unaided = read, visit.entries[shadow]
        self.warmth.record(plan.scope, plan.prompt, visit, at)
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
        _assume_lifetime(flight)
        if outcome.result == "ok" and not target.last_resort and not flight.rented:
            self.learnt.observe(plan, flight.candidate, outcome, marked=bool(flight.prompt.marks), now=now)
            self.changes += 1
        elif outcome.result in ("error", "failed"):
            load.leave(outcome.started_at, now)
            self.health.failed(
                target,
                flight.caller.credential,
                outcome,
                now,
                stateful=bool(plan.prompt.refs) or flight.rented,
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

    def _honoured(self, flight: Flight) -> float:
        measured, advertised = (
            flight.candidate.delivery.measured(),
            1 - read_factor_of(flight.candidate, marked=False),
        )
        return 1 if measured is None or not advertised else max(0, min(1, measured / advertised))

    def _candidate(
        self, target: Target, prompt: Prompt, match: Match, caller: Caller, now: float
    ) -> Candidate:
        load, record = self.loads[target.name], self.learnt.record(target, now)
        return Candidate(
            target,
            record.delivery,
            record.speed,
            target.rates(round(prompt.tokens * prompt.scale), now),
            match.held.get(target.name, ()),
            load.backlog,
            load.in_flight,
            load.crowd(now),
            *self.health.rests(target, caller.credential, now),
        )

    def _uses(self, hint: int, now: float) -> int:
        minute, uses = self._hint_uses.get(hint) or (0, 0)
        return uses if minute == now // 60 else 0


def _depth(entry: Entry | None) -> int:
    return entry.depth if entry else 0


def _assume_lifetime(flight: Flight) -> None:
    """Some hosts do not say which lifetime they billed a write at, but we know which we asked for."""
    usage, usual_s = flight.outcome.usage, flight.candidate.target.contract.lifetime_s
    if usage.write_tokens and not usage.long_write_tokens:
        written = [entry for entry in flight.left if entry.depth > _depth(flight.candidate.read)]
        if written and all(entry.lifetime_s > usual_s for entry in written):
            usage.long_write_tokens = usage.write_tokens


def _may_spend(prompt: Prompt, target: Target, allowance: Allowance) -> bool:
    pings = allowance.keep_alive and target.contract.ping is not None and not target.self_hosted
    return pings or manages(prompt, target.contract, allowance)


def _scope(prompt: Prompt, targets: Sequence[Target], caller: Caller) -> int:
    # An engine caches tokens, so a changed setting or key costs it little and must not move a conversation.
    paid = not any(target.self_hosted for target in targets)
    keyed = prompt.cache_key and all(target.contract.key_splits_cache for target in targets)
    split = (caller.credential, prompt.settings, prompt.cache_key if keyed else 0) if paid else ()
    return xxh3_64_intdigest(ascii((caller.tenant, prompt.model, prompt.salt, split)).encode())
