"""Gathers facts for the core's decisions, and remembers what came of them. It does no I/O."""

from collections import defaultdict
from collections.abc import Iterable
from heapq import nsmallest
from itertools import islice
from math import inf
from operator import attrgetter

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from warmlane.core import entries
from warmlane.core.decide import decide, stays
from warmlane.core.delivery import Seed
from warmlane.core.edits import Edits
from warmlane.core.entries import Entry
from warmlane.core.failover import is_transient
from warmlane.core.hints import hint_for
from warmlane.core.marking import Marking, manages, mark
from warmlane.core.outcome import Outcome
from warmlane.core.placement import prefill_work
from warmlane.core.plan import Candidate, Plan, Pool, Target
from warmlane.core.prompt import Prompt
from warmlane.core.recent import Recent
from warmlane.core.returns import Returns, prior
from warmlane.core.spending import Allowance
from warmlane.core.unaided import UNAIDED
from warmlane.state.flight import Caller, Flight, Witness
from warmlane.state.health import Health
from warmlane.state.learnt import Learnt, Saved
from warmlane.state.load import Load
from warmlane.state.odds import Odds
from warmlane.state.replicas import Replicas
from warmlane.state.warmth import Run, Visit, Warmth

SHORTLIST = 4  # of a large fleet, only so many of the warmest and of the idlest are compared
CERTAIN = prior(1, 0)


class Snapshot(Struct):
    runs: dict[int, Run] = {}
    loads: dict[str, Load] = {}
    learnt: Saved = field(default_factory=Saved)
    odds: list[tuple[int, Returns]] = []


class Dispatcher:
    def __init__(self, snapshot: bytes | None = None, seeds: Iterable[Seed] = (), now: float = 0) -> None:
        saved = msgspec.msgpack.decode(snapshot, type=Snapshot) if snapshot else Snapshot()
        self.warmth = Warmth(saved.runs)
        self.health = Health()
        self.learnt = Learnt(saved.learnt, seeds)
        self.replicas = Replicas(now)
        self.odds = Odds(saved.odds)
        self.witness: Witness | None = None
        self.loads = defaultdict(Load, {name: load.restored() for name, load in saved.loads.items()})
        self._hint_uses: Recent[int, tuple[int, int]] = Recent(10_000)  # the minute, and uses in it
        self.changes = 0

    def snapshot(self) -> bytes:
        runs, odds = dict(self.warmth.runs), self.odds.classes.items()
        return msgspec.msgpack.encode(Snapshot(runs, self.loads, self.learnt.saved(), odds))

    def forget(self, names: Iterable[str]) -> None:
        """Replicas that have left."""
        for name in names:
            if not self.loads[name].in_flight:
                del self.loads[name]
                self.replicas.by_name.pop(name, None)

    def plan(
        self,
        prompt: Prompt,
        pool: Pool,
        caller: Caller,
        now: float,
        allowance: Allowance | None,
        owner: str | None = None,
    ) -> Plan:
        scope = _scope(prompt, pool, caller)
        plan = self._planned(scope, prompt, pool, caller, now, allowance, owner)
        match, traffic = plan.match, plan.traffic
        if allowance and pool.paid:
            target = plan.candidates[0].target
            if (allowance.keep_alive and target.contract.ping) or pool.takes_markers:
                plan.parts = self.odds.parts(prompt, match, now)
            if pool.takes_hints:
                plan.hint = hint_for(prompt, scope, match, traffic, self._uses(match.hint, now))
                self._count_use(plan.hint, now)
        return plan

    def follow(
        self, scope: int, prompt: Prompt, pool: Pool, caller: Caller, now: float, *, bets: bool, hint: int
    ) -> Plan:
        """For another gateway's request. The pool is the one target that it was sent to."""
        plan = self._planned(scope, prompt, pool, caller, now, None, None)
        plan.parts = self.odds.parts(prompt, plan.match, now) if bets else []
        if hint:
            plan.hint = hint
            self._count_use(hint, now)
        return plan

    def _planned(
        self,
        scope: int,
        prompt: Prompt,
        pool: Pool,
        caller: Caller,
        now: float,
        allowance: Allowance | None,
        owner: str | None,
    ) -> Plan:
        match, traffic = self.warmth.match(scope, prompt), self.learnt.traffic(prompt.model)
        prompt.scale = traffic.token_scale()
        plan = Plan(
            prompt=prompt,
            pool=pool,
            scope=scope,
            match=match,
            traffic=traffic,
            allowance=allowance,
            owner=owner,
        )
        self.choose(plan, caller, now)
        traffic.credit -= plan.trial_cost
        if match.continues and (load := self.loads.get(match.home or "")):
            load.leave(match.last_at, now)  # it joins again wherever it is sent
        for bet in match.won:
            self.odds.win(bet, now)
            traffic.longest_gap_s = max(traffic.longest_gap_s, now - bet.at)
        return plan

    def knows(self, prompt: Prompt, pool: Pool, caller: Caller) -> bool:
        """Whether we have seen an earlier turn of this conversation."""
        return self.warmth.match(_scope(prompt, pool, caller), prompt).continues

    def choose(self, plan: Plan, caller: Caller, now: float) -> None:
        """Fill in the plan's candidates, looking at as few targets as will settle the matter."""
        pool, match = plan.pool, plan.match
        if match.continues and (home := pool.by_name.get(match.home or "")):
            candidate = self.candidate(home, plan, caller, now)
            if stays(plan, candidate, now):
                plan.candidates, plan.reason = [candidate], "warm" if len(pool.targets) > 1 else "only"
                return
        decide(
            plan, [self.candidate(target, plan, caller, now) for target in self._shortlist(plan, now)], now
        )

    def rechoose(self, plan: Plan, caller: Caller, now: float) -> None:
        """For a request that has waited, while others may have warmed its prefix."""
        plan.match = replace(plan.match, along=self.warmth.match(plan.scope, plan.prompt).along)
        plan.complete = False
        self.choose(plan, caller, now)

    def widen(self, plan: Plan, caller: Caller, now: float) -> None:
        """After a failure, add the targets that the first choice did not need to look at."""
        known = {candidate.target.name for candidate in plan.candidates}
        if not plan.complete and len(known) < len(plan.pool.targets):
            wider = replace(plan)
            decide(wider, [self.candidate(target, plan, caller, now) for target in plan.pool.targets], now)
            plan.candidates += [each for each in wider.candidates if each.target.name not in known]
            plan.reason = "pinned" if wider.reason == "pinned" else plan.reason
        plan.complete = True

    def candidate(self, target: Target, plan: Plan, caller: Caller, now: float) -> Candidate:
        load, record, prompt = self.loads[target.name], self.learnt.record(target, now), plan.prompt
        candidate = Candidate(
            target,
            record.delivery,
            record.speed,
            target.rates(round(prompt.tokens * prompt.scale), now),
            plan.match.held(target.name, now),
            load.backlog,
            load.in_flight,
            load.crowd(now),
            *self.health.rests(target, caller.credential, now),
        )
        if candidate.held:
            contract = target.contract
            marked = contract.markers and manages(prompt, contract, plan.allowance)
            candidate.reads(
                prompt, (entries.deepest if marked else entries.readable)(prompt, contract, candidate.held)
            )
        if target.self_hosted:
            self.replicas.narrow(candidate, plan, now)
        return candidate

    def send(self, plan: Plan, candidate: Candidate, caller: Caller, now: float) -> Flight:
        load = self.loads[candidate.target.name]
        work = prefill_work(candidate.warm_tokens, plan.prompt.tokens)
        load.start(work, now)
        flight = Flight(plan, candidate, caller, Outcome(started_at=now), plan.prompt, work)
        if candidate.target.self_hosted:
            self.replicas.assigned(flight)
        return flight

    def dispatched(self, flight: Flight, now: float) -> None:
        """It leaves the gateway."""
        if flight.candidate.target.self_hosted:
            self.replicas.dispatched(flight, now)
            # An engine serves in order, so whatever follows this prompt there finds it cached.
            self._record(flight, None, now)
        flight.outcome.started_at = now
        if self.witness and not flight.foreign:
            self.witness.dispatched(flight, now)

    def marking(self, flight: Flight) -> Marking | None:
        plan = flight.plan
        if not plan.allowance or not manages(plan.prompt, flight.candidate.target.contract, plan.allowance):
            return None
        return mark(plan, flight.candidate, plan.allowance)

    def edited(self, flight: Flight, edits: Edits) -> None:
        """Note what the request really carries."""
        candidate, prompt = flight.candidate, flight.plan.prompt
        if edits.slot is not None and self.witness:
            self.witness.seated(flight, edits.slot)
        if edits.rental:
            flight.rented = True
            candidate.reads(prompt, Entry(edits.rental.depth, inf, 0, True))
        elif candidate.target.contract.markers:
            flight.prompt = edits.markers.applied(prompt) if edits.markers else prompt
            candidate.reads(
                prompt, entries.readable(flight.prompt, candidate.target.contract, candidate.held)
            )

    def look_again(self, flight: Flight, seen_depth: int, now: float) -> None:
        """For a request that found another with the same first `seen_depth` segments under way."""
        plan, candidate = flight.plan, flight.candidate
        match = self.warmth.match(plan.scope, plan.prompt)
        for bet in match.won:
            self.odds.win(bet, now)
        plan.match = replace(plan.match, depth=max(seen_depth, match.depth), extends=False, along=match.along)
        candidate.held = match.held(candidate.target.name, now)
        candidate.reads(plan.prompt, entries.deepest(plan.prompt, candidate.target.contract, candidate.held))
        if plan.parts:
            # What they share is in demand now. What this one adds is for a later turn to write.
            shared = self.odds.parts(plan.prompt, plan.match, now)[:1]
            plan.parts = [replace(part, odds=CERTAIN) for part in shared if part.seen]

    def accepted(self, flight: Flight, served_by: Target | None = None) -> None:
        """The prompt is in the host's cache now. A router may have chosen another host."""
        if not flight.candidate.target.self_hosted:
            self._record(flight, served_by, flight.outcome.started_at)
            if self.witness and not flight.foreign:
                self.witness.accepted(flight, served_by)

    def renew(self, flight: Flight, entries: list[Entry], now: float) -> None:
        """A ping has kept what the flight left."""
        renewal = flight.plan.scope, flight.prompt, flight.candidate.target.name, entries, now
        self.warmth.renew(*renewal)
        if self.witness:
            self.witness.renewed(*renewal)

    def _record(self, flight: Flight, served_by: Target | None, at: float) -> None:
        plan, candidate = flight.plan, flight.candidate
        target, read = (served_by, None) if served_by else (candidate.target, candidate.read)
        flight.left = (
            [] if flight.rented else entries.left_by(flight.prompt, target.contract, read, at, flight.slot)
        )
        turn = plan.match.turn + 1 if plan.match.continues else 1
        visit = Visit(target.name, {target.name: flight.left}, plan.hint, turn)
        if plan.parts or target.contract.rental:
            visit.bets = flight.bets = [self.odds.bet_on(part, at) for part in plan.parts]
            # A second set of entries follows what the client's own request would have cached.
            shadow = target.name + UNAIDED
            read = entries.readable(plan.prompt, target.contract, plan.match.held(shadow, at))
            visit.entries[shadow] = entries.left_by(plan.prompt, target.contract, read, at)
            flight.unaided = read, visit.entries[shadow]
        self.warmth.record(plan.scope, plan.prompt, visit, at)
        self.changes += 1

    def prefilled(self, flight: Flight, now: float) -> None:
        if flight.ahead is not None:
            self.replicas.prefilled(flight, now)
        self.loads[flight.candidate.target.name].prefilled(flight.backlog)
        flight.backlog = 0
        if self.witness and not flight.foreign:
            self.witness.prefilled(flight, now)

    def settle(self, flight: Flight, now: float) -> None:
        target, outcome = flight.candidate.target, flight.outcome
        load = self.loads[target.name]
        load.finish(flight.backlog)
        if self.witness and not flight.foreign:
            self.witness.settled(flight, now)
        if target.self_hosted:
            self.replicas.finish(flight, now)
        if outcome.usage.write_tokens:
            entries.assume_lifetime(outcome.usage, target.contract, flight.candidate.read, flight.left)
        if outcome.result == "ok":
            self.health.succeeded(target, flight.caller.credential)
        if outcome.result == "ok" and not target.last_resort and not flight.rented:
            self.learnt.observe(
                flight.plan,
                flight.candidate,
                outcome,
                marked=bool(flight.prompt.marks),
                ahead=flight.ahead or 0,
                now=now,
            )
            self.changes += 1
        elif outcome.result in ("error", "failed", "cut"):
            load.leave(outcome.started_at, now)
            if flight.foreign and not (outcome.error_status and is_transient(outcome.error_status)):
                return  # it may be that gateway's own network or key that is at fault
            stateful = bool(flight.prompt.refs) or flight.rented
            self.health.failed(target, flight.caller.credential, outcome, now, stateful=stateful)

    def _shortlist(self, plan: Plan, now: float) -> Iterable[Target]:
        pool = plan.pool
        plan.complete = pool.paid or plan.owner is not None or len(pool.targets) <= 2 * SHORTLIST
        if plan.complete:
            return pool.targets
        warmest = [
            name for held, _ in reversed(plan.match.along) for name in islice(reversed(held), SHORTLIST)
        ]
        names = self.health.fit(pool.by_name, now)
        pressures = map(attrgetter("pressure"), map(self.loads.__getitem__, names))
        idlest = [name for _, name in nsmallest(SHORTLIST, zip(pressures, names, strict=True))]
        return [
            pool.by_name[name] for name in dict.fromkeys(warmest[:SHORTLIST] + idlest) if name in pool.by_name
        ]

    def _count_use(self, hint: int, now: float) -> None:
        self._hint_uses.put(hint, (int(now // 60), self._uses(hint, now) + 1))

    def _uses(self, hint: int, now: float) -> int:
        minute, uses = self._hint_uses.get(hint) or (0, 0)
        return uses if minute == now // 60 else 0


def _scope(prompt: Prompt, pool: Pool, caller: Caller) -> int:
    # An engine caches tokens, so a changed setting or key costs it little and must not move a conversation.
    split = () if pool.self_hosted else (caller.credential, prompt.settings, prompt.cache_key * pool.keyed)
    return xxh3_64_intdigest(ascii((caller.tenant, prompt.model, prompt.salt, split)).encode())
