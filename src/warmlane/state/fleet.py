"""Holds requests for a fleet under pressure: a waiting room for cold sessions, and a queue a replica.

An engine serves first come, first served, and evicts whatever is oldest. When agent sessions outgrow its
cache, each then pushes out another just before that one returns. Keeping some out lets the rest stay warm.
"""

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Callable
from operator import attrgetter
from typing import Literal

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from warmlane.core import admission
from warmlane.core.admission import Sessions
from warmlane.core.placement import prefill_work
from warmlane.core.plan import Candidate, Plan
from warmlane.core.recent import Recent
from warmlane.state.dispatcher import Dispatcher
from warmlane.state.flight import Caller, Flight

MAX_QUEUED_BYTES = 512 * 2**20
RETRY_AFTER_SHARE = 1 / 48  # of the deadline

Verdict = Literal["waiting", "go", "refused", "replan"]


class Ticket(Struct, eq=False):
    plan: Plan
    caller: Caller
    size: int
    arrived_at: float
    streamed: bool
    on_verdict: Callable[[], object] | None = None
    verdict: Verdict = "waiting"
    flight: Flight | None = None  # once it has a target
    since: float = 0  # earlier than its arrival, if it was refused before


class Fleet:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._replicas = dispatcher, dispatcher.replicas
        self.room: list[Ticket] = []
        self.queues: dict[str, list[Ticket]] = {}
        self.queued_bytes = self._refused = 0
        self._sessions: defaultdict[str, Sessions] = defaultdict(Sessions)
        self._seniority: Recent[int, float] = Recent(10_000)
        self._served: Counter[str | None] = Counter()  # work let through for each tenant, during this rush

    def submit(self, ticket: Ticket, now: float) -> None:
        """Gives the ticket its verdict now, or later from `pump`."""
        plan, first = ticket.plan, ticket.plan.candidates[0]
        sessions, ticket.since = self._sessions_of(plan), ticket.arrived_at
        guarded = first.target.self_hosted and plan.allowance is not None and plan.pool.policy.deadline_s > 0
        if self._refused and first.is_cold(plan.prompt):
            ticket.since = self._seniority.get(_key(plan)) or ticket.since
        if plan.match.continues and ticket.since == now:
            sessions.came_back(plan.prompt.tokens_at(plan.match.depth), self._pause_s(plan, now), now)
        if guarded and self._is_cold_session(plan, sessions):
            self.room.append(ticket)
        else:
            self._assign(ticket, first, now)
            if not guarded or (first.target.name not in self.queues and self._opens_at(first) <= now):
                return self._go(ticket, now)
            self._enqueue(ticket, first)
        self.queued_bytes += ticket.size
        self.pump(now)
        if ticket.verdict == "waiting" and self.queued_bytes > MAX_QUEUED_BYTES:
            self._refuse(self._surplus(), now)
        return None

    def leave(self, ticket: Ticket, now: float) -> None:
        """Its client has gone before it was sent."""
        if ticket.verdict == "waiting":
            self._remove(ticket)
        if ticket.flight and ticket.verdict in ("waiting", "go"):
            self._dispatcher.settle(ticket.flight, now)

    def dismiss(self, verdict: Verdict, now: float) -> None:
        """End every wait, when the fleet has changed or the gateway stops."""
        for ticket in self._waiting():
            self.leave(ticket, now)
            self._tell(ticket, verdict)

    def finished(self, flight: Flight, now: float) -> None:
        self._sessions_of(flight.plan).finish(flight.prompt.tokens, now, flight.plan.pool.policy.deadline_s)

    def pump(self, now: float) -> None:
        """Let through whatever can go. Call it when a first token or a reply has come, and at `next_at`."""
        for name in list(self.queues):
            self._feed(name, now)
        if self.room:
            self._admit(now)
        if not self.queued_bytes and self._served:
            self._served.clear()

    def next_at(self, now: float) -> float | None:
        tickets = [queue[0] for queue in self.queues.values()] + self.room[:1]
        if not tickets:
            return None
        # Places also fall free merely by time passing, so we look again now and then.
        step_s = min(ticket.plan.pool.policy.deadline_s for ticket in tickets) / 200
        opens = [self._opens_at(ticket.flight.candidate) for ticket in tickets if ticket.flight]
        return max(now + step_s / 100, min([now + step_s, *opens]))

    def _assign(self, ticket: Ticket, candidate: Candidate, now: float) -> None:
        ticket.flight = self._dispatcher.send(ticket.plan, candidate, ticket.caller, now)
        tokens, replicas = ticket.plan.prompt.tokens, len(ticket.plan.pool.targets)
        self._sessions_of(ticket.plan).admit(tokens, replicas, cold=candidate.is_cold(ticket.plan.prompt))

    def _enqueue(self, ticket: Ticket, candidate: Candidate) -> None:
        insort(self.queues.setdefault(candidate.target.name, []), ticket, key=attrgetter("arrived_at"))

    def _feed(self, name: str, now: float) -> None:
        while queue := self.queues.get(name):
            assert queue[0].flight
            if self._opens_at(queue[0].flight.candidate) <= now:
                ticket = queue[0] if len(queue) == 1 else self._most_urgent(queue, now)
            elif now - queue[0].arrived_at >= queue[0].plan.pool.policy.deadline_s:
                ticket = queue[0]
            else:
                return
            self._remove(ticket)
            assert ticket.flight
            if self._replicas.went_cold(ticket.flight) and self._is_cold_session(
                ticket.plan, self._sessions_of(ticket.plan)
            ):
                # Sent now, it would push out the next in line, and that one the next.
                self._dispatcher.settle(ticket.flight, now)
                ticket.flight, self.queued_bytes = None, self.queued_bytes + ticket.size
                self.room.append(ticket)
            else:
                self._go(ticket, now)

    def _most_urgent(self, queue: list[Ticket], now: float) -> Ticket:
        def order(ticket: Ticket) -> tuple[float, float]:
            assert ticket.flight
            prefill_s = ticket.flight.backlog * ticket.flight.candidate.speed.fresh_s
            return self._served[ticket.caller.tenant], admission.urgency(prefill_s, now - ticket.since)

        return min(queue, key=order)

    def _admit(self, now: float) -> None:
        blocked, line = set(), Counter(self._sessions_of(ticket.plan) for ticket in self.room)
        for ticket in sorted(self.room, key=lambda each: (self._served[each.caller.tenant], each.since)):
            plan, waited_s = ticket.plan, now - ticket.arrived_at
            policy, sessions = plan.pool.policy, self._sessions_of(plan)
            overdue = waited_s >= policy.deadline_s
            if sessions in blocked and not (overdue or (plan.pool.paid and waited_s >= policy.spill_after_s)):
                continue
            if waited_s:
                self._dispatcher.rechoose(plan, ticket.caller, now)
            if place := self._place(ticket, sessions, line[sessions], now):
                self.room.remove(ticket)
                line[sessions] -= 1
                plan.candidates.remove(place)
                plan.candidates.insert(0, place)
                self._assign(ticket, place, now)
                self._enqueue(ticket, place)
                self._feed(place.target.name, now)
            elif overdue:
                self._refuse(ticket, now)
            else:
                blocked.add(sessions)  # nobody passes, or a large prompt would never get in

    def _place(self, ticket: Ticket, sessions: Sessions, line: int, now: float) -> Candidate | None:
        plan, policy, waited_s = ticket.plan, ticket.plan.pool.policy, now - ticket.arrived_at
        if not self._is_cold_session(plan, sessions):
            return plan.candidates[0]
        up = [c for c in plan.candidates if c.down_until <= now and not c.target.draining]
        own, idle_before = [c for c in up if c.target.self_hosted], now - sessions.idle_s()
        spare = {candidate: self._spare(plan, candidate, idle_before) for candidate in own}
        if fitting := [candidate for candidate in own if spare[candidate] >= 0]:
            return fitting[0]
        if len(up) > len(own) and waited_s >= min(policy.spill_after_s, policy.deadline_s):
            plan.reason = "spilled"
            return next(candidate for candidate in up if not candidate.target.self_hosted)
        few = line <= len(own)
        free = [c for c in own if c.target.name not in self.queues and self._opens_at(c) <= now]
        if free := [c for c in free if sessions.credit > 0 or self._is_wasted(plan, c, now, few=few)]:
            return max(free, key=spare.__getitem__)
        if waited_s < policy.deadline_s:
            return None if own or waited_s else plan.candidates[0]  # those who wait sit out a restart
        # A refusal is only worth it where it keeps live sessions warm.
        protects = own and not few and now - sessions.returned_at < policy.deadline_s
        return None if protects else plan.candidates[0]

    def _is_wasted(self, plan: Plan, candidate: Candidate, now: float, *, few: bool) -> bool:
        """Whether a replica idles before a short line, or has for as long as the prefill would take."""
        prefill_s = prefill_work(candidate.warm_tokens, plan.prompt.tokens) * candidate.speed.fresh_s
        idle_s = now - self._replicas[candidate.target.name].busy_until
        return not candidate.in_flight and (few or idle_s >= prefill_s)

    def _spare(self, plan: Plan, candidate: Candidate, idle_before: float) -> float:
        replica, prompt = self._replicas[candidate.target.name], plan.prompt
        capacity, cold = replica.shadow.capacity or 0, (prompt.tokens - candidate.warm_tokens) * prompt.scale
        room = replica.shadow.room(idle_before) - sum(tokens for _, tokens in replica.held.values())
        return room - min(0.9 * capacity, cold + admission.HEADROOM * capacity)

    def _is_cold_session(self, plan: Plan, sessions: Sessions) -> bool:
        first, prompt = plan.candidates[0], plan.prompt
        if not first.is_cold(prompt) or not first.target.self_hosted:
            return False
        capacity = self._replicas[first.target.name].shadow.capacity
        cold = (prompt.tokens - first.warm_tokens) * prompt.scale
        return capacity is not None and cold > admission.LARGE * capacity and sessions.are_agents

    def _opens_at(self, candidate: Candidate) -> float:
        """An engine whose requests do not slow each other is never held back."""
        if not candidate.speed.queues or not candidate.target.self_hosted:
            return 0
        return self._replicas[candidate.target.name].busy_until - admission.lead_s(candidate)

    def _go(self, ticket: Ticket, now: float) -> None:
        assert ticket.flight
        ticket.flight.streamed, ticket.flight.held_s = ticket.streamed, now - ticket.arrived_at
        self._dispatcher.dispatched(ticket.flight, now)
        if ticket.caller.tenant is not None and self.queued_bytes:
            self._served[ticket.caller.tenant] += int(ticket.flight.backlog)
        self._tell(ticket, "go")

    def _refuse(self, ticket: Ticket, now: float) -> None:
        self._seniority.put(_key(ticket.plan), ticket.since)
        self._refused += 1
        self.leave(ticket, now)
        self._tell(ticket, "refused")

    def _tell(self, ticket: Ticket, verdict: Verdict) -> None:
        ticket.verdict = verdict
        if ticket.on_verdict:
            ticket.on_verdict()

    def _remove(self, ticket: Ticket) -> None:
        self.queued_bytes -= ticket.size
        if ticket.flight is None:
            return self.room.remove(ticket)
        queue = self.queues[name := ticket.flight.candidate.target.name]
        queue.remove(ticket)
        if not queue:
            del self.queues[name]
        return None

    def _waiting(self) -> list[Ticket]:
        return self.room + [each for queue in self.queues.values() for each in queue]

    def _surplus(self) -> Ticket:
        """The newest request of the tenant that has most waiting."""
        waiting, sizes = self._waiting(), Counter[str | None]()
        for ticket in waiting:
            sizes[ticket.caller.tenant] += ticket.size
        return max(waiting, key=lambda ticket: (sizes[ticket.caller.tenant], ticket.arrived_at))

    def _sessions_of(self, plan: Plan) -> Sessions:
        return self._sessions[plan.pool.targets[0].name.partition("@")[0]]  # replicas are named GROUP@ADDRESS

    def _pause_s(self, plan: Plan, now: float) -> float:
        read = plan.candidates[0].read
        resident = (
            self._replicas[plan.candidates[0].target.name].shadow.residents.get(read.slot) if read else None
        )
        # An evicted conversation's pause counts too, or the long ones would never be seen.
        return now - (resident.idle_since if resident else plan.match.last_at)


def _key(plan: Plan) -> int:
    return xxh3_64_intdigest(plan.prompt.digests, plan.scope)
