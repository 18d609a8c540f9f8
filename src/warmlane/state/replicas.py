"""What we know of each of our own engines: its cache, its slots, and the traffic that bypasses us."""

from collections import defaultdict
from math import inf

from warmlane.core.admission import Sessions
from warmlane.core.engine_status import EngineStatus
from warmlane.core.entries import DEPTH
from warmlane.core.placement import prefill_work
from warmlane.core.plan import Candidate, Plan
from warmlane.core.prompt import Prompt
from warmlane.core.speed import Speed
from warmlane.state.flight import Flight
from warmlane.state.shadow import Shadow

RELOAD_SHARE = 0.2  # of its prefill, what fetching a prefix from a shared tier is taken to cost
SURPRISE = 0.5  # of the prompt; a smaller error in a prediction corrects nothing
MIN_EVIDENCE_TOKENS = 512
BRIEF, USUAL = 0.05, 0.8  # shares of pauses
SLOT_IDLE_S = 600
MIN_SEATED_TOKENS = 256
FOREIGN_SHARE = 0.05  # of the cache; less prefill than this may be an error in our own count


class Replica:
    def __init__(self, first_slot: int) -> None:
        self.shadow = Shadow(first_slot)
        self.held: dict[int, tuple[float, float]] = {}  # the work and cold tokens of each flight that waits
        self.prefilling: dict[int, float] = {}  # the work of each stream with no token yet, oldest first
        self.outstanding = 0.0  # their sum
        self.busy_until = 0.0  # when that should be done
        self.running = self.foreign = 0  # requests of ours, and of others
        self.foreign_before = 0
        self.hits = False  # it has reported one
        self.unexplained = 0.0  # prompt tokens that it has computed, less those of our requests
        self.seats: list[int] = []  # llama.cpp's slots: the conversation in each
        self.status = EngineStatus()

    def ahead(self, speed: Speed, now: float) -> float:
        """The prefill work that the engine should have left."""
        estimate = max(0, self.busy_until - now) / speed.fresh_s if speed.fresh_s else 0
        return max(estimate, self.unstarted)

    @property
    def held_work(self) -> float:
        return sum(work for work, _ in self.held.values())

    @property
    def unstarted(self) -> float:
        """The work behind the oldest prefill. Unlike an estimate, a wrong speed cannot make it vanish."""
        return self.outstanding - next(iter(self.prefilling.values()), 0)


class Replicas:
    def __init__(self, now: float) -> None:
        self._first_slot = self._last_slot = int(now * 1e6)
        self.by_name: dict[str, Replica] = {}
        self._sessions: defaultdict[str, Sessions] = defaultdict(Sessions)

    def __getitem__(self, name: str) -> Replica:
        return self.by_name.get(name) or self.by_name.setdefault(name, Replica(self._first_slot))

    def sessions_of(self, plan: Plan) -> Sessions:
        return self._sessions[plan.pool.targets[0].name.partition("@")[0]]  # replicas are named GROUP@ADDRESS

    def _new_slot(self, now: float) -> int:
        """Numbered by the clock, since other gateways, and later ones, must not use the same number."""
        self._last_slot = max(self._last_slot + 1, int(now * 1e6))
        return self._last_slot

    def narrow(self, candidate: Candidate, plan: Plan, now: float) -> None:
        """Cut a candidate's warm prefix to what its cache should still hold, and its backlog to our wait."""
        prompt, target = plan.prompt, candidate.target
        replica = self[target.name]
        candidate.in_flight += replica.foreign
        if candidate.read:
            _find_read(candidate, prompt, replica.shadow)
        home = plan.pool.by_name.get(plan.match.home or "") if target.shared_tier else None
        if home and home.shared_tier == target.shared_tier:
            reloaded = int(prompt.tokens_at(plan.match.depth) * (1 - RELOAD_SHARE))
            candidate.warm_tokens = max(candidate.warm_tokens, reloaded)
        if candidate.is_cold(prompt) and candidate.speed.queues:
            sessions, fresh_s = self.sessions_of(plan), candidate.speed.fresh_s
            prefill_s = prefill_work(candidate.warm_tokens, prompt.tokens) * fresh_s
            if prefill_s > sessions.pause_s(BRIEF) > 0 and sessions.are_agents:
                idle_for = replica.shadow.idle_for(sessions.pause_s(USUAL), now)
                candidate.stalls = sessions.stalled_s(idle_for, prefill_s) / fresh_s
        if candidate.backlog and candidate.speed.queues:
            # It passes the longer ones that we hold, and delays each of them by its own length.
            work = prefill_work(candidate.warm_tokens, prompt.tokens)
            held = sum([min(work, other) for other, _ in replica.held.values()])
            candidate.backlog = replica.ahead(candidate.speed, now) + held

    def assigned(self, flight: Flight) -> None:
        candidate, prompt = flight.candidate, flight.prompt
        replica = self[candidate.target.name]
        replica.held[id(flight)] = flight.backlog, (prompt.tokens - candidate.warm_tokens) * prompt.scale
        if candidate.read and (resident := replica.shadow.residents.get(candidate.read.slot)):
            flight.idle_since, flight.reads = resident.idle_since, resident
            resident.awaited += 1

    def went_cold(self, flight: Flight) -> bool:
        """Looks again at a request that we held, whose prefix may have been evicted meanwhile."""
        candidate, prompt = flight.candidate, flight.prompt
        was_cold = candidate.is_cold(prompt)
        if candidate.read and not candidate.target.shared_tier:
            _find_read(candidate, prompt, self[candidate.target.name].shadow)
        return candidate.is_cold(prompt) and not was_cold

    def _unhold(self, flight: Flight) -> None:
        del self[flight.candidate.target.name].held[id(flight)]
        if flight.reads:
            flight.reads.awaited -= 1

    def dispatched(self, flight: Flight, now: float) -> None:
        candidate, prompt = flight.candidate, flight.prompt
        replica, match = self[candidate.target.name], flight.plan.match
        shadow = replica.shadow
        self._unhold(flight)
        read = candidate.read
        if not flight.slot:  # another gateway's flight comes with one
            continues = read and match.continues and read.depth == match.depth
            flight.slot = read.slot if read and continues else self._new_slot(now)
        shared = candidate.warm_tokens * prompt.scale
        shadow.start(flight.slot, prompt.tokens * prompt.scale, read.slot if read else 0, shared, now)
        replica.unexplained -= prompt.tokens * prompt.scale - shared
        replica.running += 1
        flight.ahead = replica.ahead(candidate.speed, now)
        # Only a stream shows when its prefill is over, so a whole reply counts by the estimate alone.
        if flight.streamed and flight.backlog:
            replica.prefilling[id(flight)] = flight.backlog
            replica.outstanding += flight.backlog
        replica.busy_until = max(now, replica.busy_until) + flight.backlog * candidate.speed.fresh_s

    def prefilled(self, flight: Flight, now: float) -> None:
        replica = self[flight.candidate.target.name]
        if work := replica.prefilling.pop(id(flight), 0):
            replica.outstanding = replica.outstanding - work if replica.prefilling else 0
            replica.busy_until = now + replica.outstanding * flight.candidate.speed.fresh_s

    def finish(self, flight: Flight, now: float) -> None:
        candidate, prompt, usage = flight.candidate, flight.prompt, flight.outcome.usage
        replica = self[candidate.target.name]
        if flight.ahead is None:
            self._unhold(flight)
            return
        replica.shadow.finish(flight.slot, now)
        replica.running -= 1
        if not replica.running:
            replica.busy_until = now
        if flight.outcome.result in ("error", "failed") and flight.outcome.ttft_s is None:
            replica.shadow.cut(flight.slot, candidate.warm_tokens * prompt.scale)
        replica.shadow.fit()
        self.prefilled(flight, now)
        if usage.read_tokens is None or not usage.input_tokens or not prompt.tokens:
            return
        expected = candidate.warm_tokens / prompt.tokens
        replica.unexplained -= (
            usage.input_tokens - usage.read_tokens - prompt.tokens * prompt.scale * (1 - expected)
        )
        error = usage.read_tokens / usage.input_tokens - expected
        if usage.input_tokens < MIN_EVIDENCE_TOKENS:
            return
        replica.hits |= usage.read_tokens > 0
        if error < -SURPRISE and flight.idle_since is not None:
            # A miss says that the cache is small only if it works, and if others came between.
            if (
                replica.hits
                and (used := replica.shadow.used_since(flight.idle_since)) > 1.5 * usage.input_tokens
            ):
                replica.shadow.missed(used)
        elif candidate.held and expected < SURPRISE:
            deepest = max(candidate.held, key=DEPTH)
            if prompt.tokens_at(deepest.depth) / prompt.tokens - expected > SURPRISE:
                replica.shadow.sought(deepest.slot, found=error > SURPRISE)

    def seat(self, flight: Flight, now: float) -> int | None:
        """llama.cpp gives a prompt the slot that is most like it, which overwrites a similar conversation."""
        replica = self[flight.candidate.target.name]
        seats, residents = replica.seats, replica.shadow.residents
        seated = {*seats, flight.slot}
        if flight.prompt.tokens < MIN_SEATED_TOKENS or not seats:
            return None
        if sum(residents[slot].running for slot in seated if slot in residents) < replica.running:
            return None  # another request may be in any slot, and this one would have to wait for it
        if flight.slot in seats:
            return seats.index(flight.slot) if residents[flight.slot].running == 1 else None
        for index, slot in enumerate(seats):
            holder = residents.get(slot)
            if holder is None or (not holder.running and now - holder.idle_since > SLOT_IDLE_S):
                seats[index] = flight.slot
                return index
        return None  # with more conversations than slots, its own choice and its RAM cache do better

    def polled(self, name: str, status: EngineStatus, now: float) -> None:
        """Take in an engine's own figures."""
        replica = self[name]
        shadow, before, replica.status = replica.shadow, replica.status, status
        shadow.report(status.capacity_tokens or shadow.reported)
        counts = status.computed_tokens is not None and before.computed_tokens is not None
        computed = (status.computed_tokens or 0) - (before.computed_tokens or 0) if counts else 0
        restarted = computed < 0 or (None not in (status.boot, before.boot) and status.boot != before.boot)
        if restarted:
            shadow.clear()
        if restarted or status.slots != before.slots:
            replica.seats = [0] * status.slots if status.slots and status.slots > 1 else []
        # Our own count and the engine's are read at different moments, so one reading proves nothing.
        foreign = max(0, (status.running or 0) + (status.waiting or 0) - replica.running)
        replica.foreign, replica.foreign_before = min(foreign, replica.foreign_before), foreign
        replica.unexplained = replica.unexplained + computed if counts and not restarted else 0
        if not (replica.running or computed):  # what we expected it to compute was cancelled or refused
            replica.unexplained = max(0, replica.unexplained)
        if replica.unexplained > FOREIGN_SHARE * (shadow.capacity or inf):
            shadow.start(slot := self._new_slot(now), replica.unexplained, 0, 0, now)
            shadow.finish(slot, 0)  # nobody of ours will come back for it
            replica.unexplained = 0


def _find_read(candidate: Candidate, prompt: Prompt, shadow: Shadow) -> None:
    """Of equal entries we take the latest, because a shared prefix is counted with its latest user."""
    best = 0.0, 0.0
    for entry in candidate.held:
        if (
            found := (min(prompt.tokens_at(entry.depth), shadow.kept(entry.slot) / prompt.scale), entry.until)
        ) > best:
            best, candidate.read = found, entry
    candidate.warm_tokens = round(best[0])
