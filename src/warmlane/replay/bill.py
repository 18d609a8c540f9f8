"""The input bill of a trace at a paid provider, under each policy.

Requests carry no markers, and each block of a trace is a content block. Warmlane's bills come from the
gateway's own dispatcher, from empty state, on a virtual clock. Only JSON and sockets are left out.
"""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import inf

from warmlane import sim
from warmlane.core.edits import Edits
from warmlane.core.outcome import Outcome
from warmlane.core.plan import Policy, Pool
from warmlane.core.prompt import MARKABLE, Prompt
from warmlane.core.spending import PING_OVERHEAD_TOKENS, Allowance
from warmlane.replay.bound import least_cost_ratio
from warmlane.replay.fleet import Figures
from warmlane.replay.market import Account, Offer
from warmlane.replay.recording import Recording, Request
from warmlane.state.dispatcher import Dispatcher
from warmlane.state.flight import Caller
from warmlane.state.keepalive import KeepAlive

DAY_S = 86400


class Bill(Figures):
    input_cost_usd: float | None = None


class Bills:
    def __init__(self, recording: Recording, offer: Offer, start: float) -> None:
        """The trace's first day begins at `start`."""
        self._recording, self._offer = recording, offer
        self.advance: Callable[[float], None] = lambda _: None  # hears of each further share of a run
        requests = recording.requests
        self._start = start - requests[0].at // DAY_S * DAY_S
        self._tokens = sum(each.tokens for each in requests)
        self._list_usd = sum(
            each.tokens * offer.rates(each.tokens, self._start + each.at, marked=False).input / 1e6
            for each in requests
        )

    def policies(self) -> dict[str, Callable[[], Bill]]:
        """Those that this provider and model allow."""
        contract, lifetimes = self._offer.contract, self._offer.lifetimes
        found: dict[str, Callable[[], Bill]] = {"no_caching": partial(self._of_ratio, 1, 0)}
        if contract.automatic:
            found["automatic"] = partial(self._unmarked, None)
        if contract.markers and contract.markers.dialect == "lifetime_option":
            found |= {f"automatic_{life.ttl}": partial(self._unmarked, life.ttl) for life in lifetimes[1:]}
        elif lifetimes:
            found[f"system_{lifetimes[0].ttl}"] = partial(self._fixed, lifetimes[0].ttl, tail=False)
            found |= {f"last_message_{life.ttl}": partial(self._fixed, life.ttl) for life in lifetimes}
        found["warmlane"] = partial(self._warmlane, keep_alive=False)
        if contract.ping:
            found["warmlane_keep_alive"] = partial(self._warmlane, keep_alive=True)
        found["clairvoyant"] = lambda: self._of_ratio(
            least_cost_ratio(
                self._recording.requests, self._offer, self._start + self._recording.requests[0].at
            )
        )
        return found

    def _prompts(self) -> Iterator[tuple[Request, float, "array[int]", list[int]]]:
        """Each request with its time, its ids, and the tokens up to the end of each."""
        salts: defaultdict[str, int] = defaultdict(lambda: len(salts) << 48)  # a model has its own cache
        for request in self._recording.requests:
            ids, salt, size = array("q"), salts[request.model], request.block_tokens
            for run in request.runs:
                ids.extend(range(run.start + salt, run.stop + salt))
            ends = list(range(size, size * len(ids) + 1, size))
            ends[-1] = request.tokens
            yield request, self._start + request.at, ids, ends
            self.advance(1 / len(self._recording.requests))

    def _of_ratio(self, ratio: float, hit_rate: float | None = None) -> Bill:
        self.advance(1)
        return Bill(hit_rate, input_cost_ratio=ratio, input_cost_usd=ratio * self._list_usd)

    def _of(self, account: Account) -> Bill:
        hit_rate, usd = account.read_tokens / self._tokens, account.cost_usd
        return Bill(hit_rate, input_cost_ratio=usd / self._list_usd, input_cost_usd=usd)

    def _unmarked(self, ttl: str | None) -> Bill:
        account = Account(self._offer)
        for _, now, ids, ends in self._prompts():
            account.serve(sim.Prompt(ids=ids, ends=ends, tokens=ends[-1], ttl=ttl), now)
        return self._of(account)

    def _fixed(self, ttl: str, *, tail: bool = True) -> Bill:
        """A well-made fixed rule: the system prompt, the last two blocks, and the previous request's end."""
        account, written, markers = Account(self._offer), set[int](), self._offer.contract.markers
        assert markers
        for request, now, ids, ends in self._prompts():
            blocks = {request.head_blocks - 1}
            if tail:
                before = next((i for i in range(len(ids) - 1, -1, -1) if ids[i] in written), -1)
                blocks |= {before, len(ids) - 2, len(ids) - 1}
                written.update(ids[-2:])
            marks = [sim.Mark(block, ttl) for block in sorted(blocks) if block >= 0][-markers.limit :]
            account.serve(sim.Prompt(ids=ids, ends=ends, tokens=ends[-1], marks=marks, explicit=True), now)
        return self._of(account)

    def _warmlane(self, *, keep_alive: bool) -> Bill:
        offer, account = self._offer, Account(self._offer)
        pool, allowance = Pool([offer.target], Policy()), Allowance(keep_alive=keep_alive)
        dispatcher, caller = Dispatcher(), Caller()
        pings = KeepAlive[sim.Prompt](dispatcher)

        def send_pings(until: float) -> None:
            while (at := pings.next_at()) is not None and at <= until:
                for job in pings.due(at):
                    ping = replace(job.payload, tokens=job.payload.tokens + PING_OVERHEAD_TOKENS)
                    pings.done(
                        job, Outcome(started_at=at, result="ok", usage=account.serve(ping, at, ping=True))
                    )

        for request, now, ids, ends in self._prompts():
            send_pings(now)
            prompt = Prompt(
                format=offer.format,
                model=offer.model,
                digests=ids.tobytes(),
                ends=ends,
                kinds=bytes([MARKABLE]) * len(ids),
                head=request.head_blocks,
                opening=request.head_blocks + 1,
            )
            plan = dispatcher.plan(prompt, pool, caller, now, allowance)
            flight = dispatcher.send(plan, plan.candidates[0], caller, now)
            dispatcher.edited(flight, Edits(markers=dispatcher.marking(flight)))
            sent = self._as_sent(flight.prompt, ids)
            flight.outcome.result, flight.outcome.usage = "ok", account.serve(sent, now)
            dispatcher.accepted(flight)
            dispatcher.settle(flight, now)
            if keep_alive:
                pings.offer(flight, sent, size=0)
        if self._recording.format == "sessions":  # these have ended; other traces are only cut short
            send_pings(inf)
        return self._of(account)

    def _as_sent(self, prompt: Prompt, ids: "array[int]") -> sim.Prompt:
        lifetimes = self._offer.lifetimes
        return sim.Prompt(
            ids=ids,
            ends=prompt.ends,
            tokens=prompt.tokens,
            marks=[
                sim.Mark(mark.depth - 1, mark.ttl or prompt.ttl or lifetimes[0].ttl) for mark in prompt.marks
            ],
            ttl=prompt.ttl,
            explicit=prompt.manual,
        )
