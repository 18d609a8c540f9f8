"""What we know of each of our own engines: its cache, its slots, and the traffic that bypasses us."""

from itertools import count

from warmlane.core.plan import Candidate, Plan
from warmlane.core.prompt import Prompt
from warmlane.state.flight import Flight
from warmlane.state.shadow import Shadow

RELOAD_SHARE = 0.2  # of its prefill, what fetching a prefix from a shared tier is taken to cost
SURPRISE = 0.5  # of the prompt; a smaller error in a prediction corrects nothing
MIN_EVIDENCE_TOKENS = 512
SLOT_IDLE_S = 600


class Replica:
    def __init__(self, first_slot: int) -> None:
        self.shadow = Shadow(first_slot)
        self.outstanding = 0.0  # prefill work that the engine has, as opposed to what we hold for it
        self.busy_until = 0.0  # when that should be done
        self.foreign = 0  # requests of others
        self.computed = 0.0  # prompt tokens that we made it compute
        self.seats: list[int] = []  # llama.cpp's slots: the conversation in each
        self._boot: str | None = None
        self._counter: float | None = None
        self._unexplained = self._foreign_before = 0.0


class Replicas:
    def __init__(self, now: float) -> None:
        # Slots outlive this process in the saved index, so they must never be numbered the same again.
        self._first_slot = int(now * 1e6)
        self._slots = count(self._first_slot)
        self.by_name: dict[str, Replica] = {}

    def __getitem__(self, name: str) -> Replica:
        return self.by_name.get(name) or self.by_name.setdefault(name, Replica(self._first_slot))

    def narrow(self, candidate: Candidate, plan: Plan) -> None:
        """Cut a candidate's warm prefix down to what its cache should still hold."""
        prompt, target = plan.prompt, candidate.target
        replica = self[target.name]
        candidate.in_flight += replica.foreign
        if (
            candidate.read
            and (kept := replica.shadow.kept(candidate.read.slot) / prompt.scale) < candidate.warm_tokens
        ):
            others = (
                min(prompt.tokens_at(e.depth), replica.shadow.kept(e.slot) / prompt.scale)
                for e in candidate.held
            )
            candidate.warm_tokens = int(max(kept, *others))
        home = plan.pool.by_name.get(plan.match.home or "") if target.shared_tier else None
        if home and home.shared_tier == target.shared_tier:
            reloaded = int(prompt.tokens_at(plan.match.depth) * (1 - RELOAD_SHARE))
            candidate.warm_tokens = max(candidate.warm_tokens, reloaded)

    def start(self, flight: Flight, now: float) -> None:
        candidate, prompt = flight.candidate, flight.prompt
        replica, read = self[candidate.target.name], candidate.read
        own = read and flight.plan.match.continues and read.depth == flight.plan.match.depth
        flight.slot = read.slot if read and own else next(self._slots)
        if read and _is_evidence(prompt) and candidate.warm_tokens:
            flight.depth_in_cache = (
                replica.shadow.depth_of(read.slot) if len(replica.shadow.residents) < 500 else None
            )
        shared = candidate.warm_tokens * prompt.scale
        replica.shadow.start(flight.slot, prompt.tokens * prompt.scale, read.slot if read else 0, shared, now)
        replica.computed += prompt.tokens * prompt.scale - shared

    def dispatched(self, flight: Flight, now: float) -> None:
        replica = self[flight.candidate.target.name]
        flight.ahead = replica.outstanding
        # Only a stream shows when its prefill is over, so a whole reply counts by the estimate alone.
        replica.outstanding += flight.backlog * flight.streamed
        replica.busy_until = max(now, replica.busy_until) + flight.backlog * flight.candidate.speed.fresh_s

    def prefilled(self, flight: Flight, now: float) -> None:
        if flight.streamed and flight.backlog:
            replica = self[flight.candidate.target.name]
            replica.outstanding = max(0, replica.outstanding - flight.backlog)
            replica.busy_until = now + replica.outstanding * flight.candidate.speed.fresh_s

    def finish(self, flight: Flight, now: float) -> None:
        candidate, prompt, usage = flight.candidate, flight.prompt, flight.outcome.usage
        replica = self[candidate.target.name]
        replica.shadow.finish(flight.slot, now)
        if flight.ahead is not None:
            self.prefilled(flight, now)
        if usage.read_tokens is None or not usage.input_tokens or not prompt.tokens:
            return
        expected = candidate.warm_tokens / prompt.tokens
        replica.computed += (
            usage.input_tokens - usage.read_tokens - prompt.tokens * prompt.scale * (1 - expected)
        )
        error = usage.read_tokens / usage.input_tokens - expected
        if error < -SURPRISE and flight.depth_in_cache is not None:
            replica.shadow.missed(flight.depth_in_cache + usage.input_tokens)
        elif error > SURPRISE and candidate.read and _is_evidence(prompt):
            replica.shadow.hit(candidate.read.slot)

    def seat(self, flight: Flight, now: float) -> int | None:
        """llama.cpp gives a prompt the slot that is most like it, which overwrites a similar conversation."""
        replica = self[flight.candidate.target.name]
        seats, residents = replica.seats, replica.shadow.residents
        if flight.slot in seats:
            return seats.index(flight.slot) if residents[flight.slot].running == 1 else None
        for index, slot in enumerate(seats):
            holder = residents.get(slot)
            if holder is None or (not holder.running and now - holder.idle_since > SLOT_IDLE_S):
                seats[index] = flight.slot
                return index
        return None  # with more conversations than slots, its own choice and its RAM cache do better

    def polled(
        self,
        name: str,
        *,
        capacity: int | None,
        requests: int | None,
        computed: float | None,
        boot: str | None,
        slots: int | None,
        ours: int,
        now: float,
    ) -> bool:
        """Take in an engine's own figures. True if it has restarted."""
        replica = self[name]
        shadow, before = replica.shadow, replica._counter
        shadow.report(capacity)
        restarted = (None not in (boot, replica._boot) and boot != replica._boot) or (
            computed is not None and before is not None and computed < before
        )
        replica._boot, replica._counter = boot, computed
        if restarted:
            shadow.clear()
        if restarted or len(replica.seats) != (slots or 0):
            replica.seats = [0] * slots if slots and slots > 1 else []
        # Our own count and the engine's are read at different moments, so one reading proves nothing.
        foreign = max(0, (requests or 0) - ours)
        replica.foreign, replica._foreign_before = int(min(foreign, replica._foreign_before)), foreign
        if computed is None or before is None or restarted:
            replica._unexplained = 0
        else:
            replica._unexplained += computed - before - replica.computed
            if replica._unexplained > 0.05 * (shadow.capacity or float("inf")):
                shadow.start(slot := next(self._slots), replica._unexplained, 0, 0, now)
                shadow.finish(slot, 0)  # nobody of ours will come back for it
                replica._unexplained = 0
        replica.computed = 0
        return restarted


def _is_evidence(prompt: Prompt) -> bool:
    return prompt.tokens * prompt.scale >= MIN_EVIDENCE_TOKENS
