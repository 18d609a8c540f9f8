"""Holds requests for a fleet under pressure: a waiting room for cold sessions, and a queue a replica.

An engine serves first come, first served, and evicts whatever is oldest. When agent sessions outgrow its
cache, each then pushes out another just before that one returns. Keeping some out lets the rest stay warm.
"""

from bisect import insort
from collections import Counter, defaultdict
from operator import attrgetter

from xxhash import xxh3_64_intdigest

from warmlane.core import admission
from warmlane.core.admission import Sessions
from warmlane.core.placement import prefill_work
from warmlane.core.plan import Candidate, Plan
from warmlane.core.recent import Recent
from warmlane.state.dispatcher import Dispatcher
from warmlane.state.flight import Flight
from warmlane.state.line import Line, Ticket, Verdict

MAX_QUEUED_BYTES = 512 * 2**20
RETRY_AFTER_SHARE = 1 / 48  # of the deadline
STEP_SHARE = 1 / 200  # of the deadline: places also fall free merely by time passing


class Fleet:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._replicas = dispatcher, dispatcher.replicas
        self._lines: defaultdict[Sessions, Line] = defaultdict(Line)
        self.queues: dict[str, list[Ticket]] = {}
        self.queued_bytes = self._refused = 0
        self._bytes: Counter[str | None] = Counter()  # held for each tenant
        self._held: defaultdict[str | None, dict[Ticket, None]] = defaultdict(dict)  # newest last
        self._seniority: Recent[int, float] = Recent(10_000)
        self._served: Counter[str | None] = Counter()  # work let through for each tenant, during this rush

    @property
    def room(self) -> list[Ticket]:
        return [ticket for line in self._lines.values() for ticket in line.by_due]

    def submit(self, ticket: Ticket, now: float) -> None:
        """Gives the ticket its verdict now, or later from `pump`."""
        plan, first = ticket.plan, ticket.plan.candidates[0]
        sessions, ticket.since = self._replicas.sessions_of(plan), ticket.arrived_at
        guarded = first.target.self_hosted and plan.allowance is not None and plan.pool.policy.deadline_s > 0
        if self._refused and first.is_cold(plan.prompt):
            ticket.since = self._seniority.get(_key(plan)) or ticket.since
        if plan.match.continues and ticket.since == now:
            sessions.came_back(plan.prompt.tokens_at(plan.match.depth), self._pause_s(plan, now), now)
        if guarded and self._is_cold_session(plan, sessions):
            self._join(ticket, sessions)
        else:
            self._assign(ticket, first, now)
            if not guarded or (first.target.name not in self.queues and self._opens_at(first) <= now):
                return self._go(ticket, now)
            self._enqueue(ticket, first)
        self._hold(ticket)
        self.pump(now)
        if ticket.verdict == "waiting" and self.queued_bytes > MAX_QUEUED_BYTES:
            self._refuse(self._surplus(), now)
        return None

    def leave(self, ticket: Ticket, now: float) -> None:
        """Its client has gone before it was sent."""
        if ticket.verdict == "waiting":
            self._remove(ticket)
            self._release(ticket)
        if ticket.flight and ticket.verdict in ("waiting", "go"):
            self._dispatcher.settle(ticket.flight, now)

    def dismiss(self, verdict: Verdict, now: float) -> None:
        """End every wait, when the fleet has changed or the gateway stops."""
        for ticket in [ticket for held in self._held.values() for ticket in held]:
            self.leave(ticket, now)
            self._tell(ticket, verdict)

    def finished(self, flight: Flight, now: float) -> None:
        self._replicas.sessions_of(flight.plan).finish(
            flight.prompt.tokens, now, flight.plan.pool.policy.deadline_s
        )

    def pump(self, now: float) -> None:
        """Let through whatever can go. Call it when a first token or a reply has come, and at `next_at`."""
        for name in list(self.queues):
            self._feed(name, now)
        for sessions, line in list(self._lines.items()):
            self._admit(line, sessions, now)
        if not self.queued_bytes and self._served:
            self._served.clear()

    def next_at(self, now: float) -> float | None:
        tickets = [queue[0] for queue in self.queues.values()]
        tickets += [line.by_due[0] for line in self._lines.values()]
        if not tickets:
            return None
        step_s = min(ticket.plan.pool.policy.deadline_s for ticket in tickets) * STEP_SHARE
        opens = [self._opens_at(ticket.flight.candidate) for ticket in tickets if ticket.flight]
        return max(now + step_s / 100, min([now + step_s, *opens]))

    def _assign(self, ticket: Ticket, candidate: Candidate, now: float) -> None:
        ticket.flight = self._dispatcher.send(ticket.plan, candidate, ticket.caller, now)
        tokens, replicas = ticket.plan.prompt.tokens, len(ticket.plan.pool.targets)
        self._replicas.sessions_of(ticket.plan).admit(
            tokens, replicas, cold=candidate.is_cold(ticket.plan.prompt)
        )

    def _join(self, ticket: Ticket, sessions: Sessions) -> None:
        first = ticket.plan.candidates[0]
        ticket.rank = admission.urgency(_work(ticket.plan, first) * first.speed.fresh_s, -ticket.since)
        self._lines[sessions].add(ticket)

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
            sessions = self._replicas.sessions_of(ticket.plan)
            if self._replicas.went_cold(ticket.flight) and self._is_cold_session(ticket.plan, sessions):
                # Sent now, it would push out the next in line, and that one the next.
                self._dispatcher.settle(ticket.flight, now)
                ticket.flight = None
                self._join(ticket, sessions)
            else:
                self._release(ticket)
                self._go(ticket, now)

    def _most_urgent(self, queue: list[Ticket], now: float) -> Ticket:
        def order(ticket: Ticket) -> tuple[float, float]:
            assert ticket.flight
            prefill_s = ticket.flight.backlog * ticket.flight.candidate.speed.fresh_s
            return self._served[ticket.caller.tenant], admission.urgency(prefill_s, now - ticket.since)

        return min(queue, key=order)

    def _admit(self, line: Line, sessions: Sessions, now: float) -> None:
        while line:
            first = line.by_age[0] if self._is_late(line, sessions, now) else line.head(self._served)
            if not self._decide(first, line, sessions, now):
                break  # nobody passes before they are due, or a large prompt would never get in
        for ticket in line.due(now):
            self._decide(ticket, line, sessions, now)

    def _decide(self, ticket: Ticket, line: Line, sessions: Sessions, now: float) -> bool:
        """Whether it has left the line."""
        plan, waited_s = ticket.plan, now - ticket.arrived_at
        if waited_s:
            self._dispatcher.rechoose(plan, ticket.caller, now)
        if place := self._place(ticket, line, sessions, now):
            self._remove(ticket)
            plan.candidates.remove(place)
            plan.candidates.insert(0, place)
            self._assign(ticket, place, now)
            self._enqueue(ticket, place)
            self._feed(place.target.name, now)
        elif waited_s >= plan.pool.policy.deadline_s:
            self._refuse(ticket, now)
        else:
            return False
        return True

    def _place(self, ticket: Ticket, line: Line, sessions: Sessions, now: float) -> Candidate | None:
        plan, policy, waited_s = ticket.plan, ticket.plan.pool.policy, now - ticket.arrived_at
        if not self._is_cold_session(plan, sessions):
            return plan.candidates[0]
        up = [c for c in plan.candidates if c.down_until <= now and not c.target.draining]
        own = [c for c in up if c.target.self_hosted]
        few = len(line) <= len(own)
        idle_before = now - sessions.idle_s(few=few)
        quiet = len(line) == 1 and not any(candidate.in_flight for candidate in own)
        if quiet and plan.reason == "warm" and plan.candidates[0] in own:
            return plan.candidates[0]  # nothing presses, and a tier that we do not know of may have kept it
        spare = {candidate: self._spare(plan, candidate, idle_before) for candidate in own}
        if fitting := [candidate for candidate in own if spare[candidate] >= 0]:
            return fitting[0]
        if len(up) > len(own) and waited_s >= min(policy.spill_after_s, policy.deadline_s):
            plan.reason = "spilled"
            return next(candidate for candidate in up if not candidate.target.self_hosted)
        hurried = line.hurry_at <= now and ticket is line.by_age[0]
        free = [candidate for candidate in own if self._is_free(plan, candidate, now, hurried=hurried)]
        earned = sessions.credit > 0 and (few or not sessions.debt)
        if free := [c for c in free if earned or hurried or self._is_wasted(plan, c, now, few=few)]:
            return free[0] if few else max(free, key=spare.__getitem__)
        if waited_s < policy.deadline_s:
            return None if own or waited_s else plan.candidates[0]  # those who wait sit out a restart
        # A refusal is only worth it where it keeps live sessions warm.
        protects = own and not few and now - sessions.returned_at < policy.deadline_s
        return None if protects else plan.candidates[0]

    def _is_late(self, line: Line, sessions: Sessions, now: float) -> bool:
        """Whether the line must move now, for everyone in it to be served in good time."""
        plan = line.by_age[0].plan
        deadline_s, speed = plan.pool.policy.deadline_s, plan.candidates[0].speed
        if speed.count and now - line.reckoned_at >= STEP_SHARE * deadline_s:
            own = [self._replicas[target.name] for target in plan.pool.targets if target.self_hosted]
            capacity = sum(replica.shadow.capacity or 0 for replica in own) / plan.prompt.scale
            waiting = [(each.since, _work(each.plan, each.plan.candidates[0])) for each in line.by_age]
            held = sum(replica.held_work for replica in own)
            line.hurry_at = sessions.hurry_at(waiting, held, capacity, speed.fresh_s / len(own), deadline_s)
            line.reckoned_at = now
        return line.hurry_at <= now

    def _is_free(self, plan: Plan, candidate: Candidate, now: float, *, hurried: bool) -> bool:
        """Work is compared with work, so that no wrong speed can pour the line into one engine."""
        replica, work = self._replicas[name := candidate.target.name], _work(plan, candidate)
        if name not in self.queues and self._opens_at(candidate) <= now:
            return replica.outstanding < work
        return hurried and replica.outstanding + replica.held_work < work  # warm turns may never let up

    def _is_wasted(self, plan: Plan, candidate: Candidate, now: float, *, few: bool) -> bool:
        """Whether a replica idles before a short line, or has for as long as the prefill would take."""
        prefill_s = _work(plan, candidate) * candidate.speed.fresh_s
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

    def _hold(self, ticket: Ticket) -> None:
        self.queued_bytes += ticket.size
        self._bytes[ticket.caller.tenant] += ticket.size
        self._held[ticket.caller.tenant][ticket] = None

    def _release(self, ticket: Ticket) -> None:
        self.queued_bytes -= ticket.size
        self._bytes[ticket.caller.tenant] -= ticket.size
        del self._held[ticket.caller.tenant][ticket]

    def _remove(self, ticket: Ticket) -> None:
        """From its line or queue."""
        if ticket.flight is None:
            self._lines[sessions := self._replicas.sessions_of(ticket.plan)].remove(ticket)
            if not self._lines[sessions]:
                del self._lines[sessions]
        else:
            self.queues[name := ticket.flight.candidate.target.name].remove(ticket)
            if not self.queues[name]:
                del self.queues[name]

    def _surplus(self) -> Ticket:
        """The newest request of the tenant that has most waiting."""
        return next(reversed(self._held[max(self._bytes, key=self._bytes.__getitem__)]))

    def _pause_s(self, plan: Plan, now: float) -> float:
        read = plan.candidates[0].read
        resident = (
            self._replicas[plan.candidates[0].target.name].shadow.residents.get(read.slot) if read else None
        )
        # An evicted conversation's pause counts too, or the long ones would never be seen.
        return now - (resident.idle_since if resident else plan.match.last_at)


def _work(plan: Plan, candidate: Candidate) -> float:
    return prefill_work(candidate.warm_tokens, plan.prompt.tokens)


def _key(plan: Plan) -> int:
    return xxh3_64_intdigest(plan.prompt.digests, plan.scope)
