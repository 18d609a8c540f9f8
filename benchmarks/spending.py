"""The input bill of whole traces at a simulated host that charges for cache writes, under each policy.

Requests carry no markers, and each block of a trace is a content block. Warmlane's rows come from the
gateway's own dispatcher, from empty state, on a virtual clock. Only JSON and sockets are left out.
"""

import argparse
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from functools import partial
from itertools import pairwise

from rich.console import Console
from rich.table import Table

from benchmarks import traces
from warmlane import sim
from warmlane.catalog import Catalog, PriceList
from warmlane.core.edits import Edits
from warmlane.core.outcome import Outcome
from warmlane.core.plan import Policy, Pool, Target
from warmlane.core.prompt import MARKABLE, Prompt
from warmlane.core.spending import PING_OVERHEAD_TOKENS, Allowance
from warmlane.core.usage import Usage
from warmlane.state.dispatcher import Dispatcher
from warmlane.state.flight import Caller
from warmlane.state.keepalive import KeepAlive

MODEL = "claude-sonnet-4-6"  # write 1.25 or 2, read 0.1, minimum 1,024 tokens
START = 1_799_024_400.0
SESSION_EVERY_S = 1800  # the agent sessions share no clock
WRITE = {"5m": 1.25, "1h": 2.0}
READ = 0.1


class Request:
    def __init__(self, turn, at, block_tokens, whole_blocks):
        self.turn, self.at = turn, START + at
        self._block_tokens, self._whole_blocks = block_tokens, whole_blocks

    def blocks(self):
        """Ids, and the tokens up to the end of each. A model has a cache of its own."""
        ids = array("q")
        salt = sum(self.turn.model.encode()) << 48
        for run in self.turn.runs:
            ids.extend(range(run.start + salt, run.stop + salt))
        ends = list(range(self._block_tokens, self._block_tokens * len(ids) + 1, self._block_tokens))
        if not self._whole_blocks:
            ends[-1] = self.turn.input_tokens
        return ids, ends


def load(name):
    if name != "agent":
        file = {"chat": "mooncake_conversation_30min", "synthetic": "mooncake_synthetic"}[name]
        return [Request(turn, turn.at, traces.MOONCAKE_BLOCK_TOKENS, False) for turn in traces.mooncake(file)]
    requests = [
        Request(turn, number * SESSION_EVERY_S + turn.at, traces.AGENT_BLOCK_TOKENS, True)
        for number, session in enumerate(traces.agent_sessions())
        for turn in session
    ]
    return sorted(requests, key=lambda request: request.at)


def ratio(host, requests):
    tokens = sum(request.blocks()[1][-1] for request in requests)
    return host.totals(0).cost_usd / (tokens * host.prices.input / 1e6)


def fixed(requests, ttl, *, tail=True):
    """A well-made fixed rule: the system prompt, the last two blocks, and the previous request's end."""
    host, written = sim.presets.anthropic(MODEL), set()
    for request in requests:
        ids, ends = request.blocks()
        blocks = {request.turn.head_blocks - 1} | ({len(ids) - 2, len(ids) - 1} if tail else set())
        if tail:
            blocks.add(next((i for i in range(len(ids) - 1, -1, -1) if ids[i] in written), -1))
            written.update(ids[-2:])
        marks = [sim.Mark(block, ttl) for block in sorted(blocks) if block >= 0]
        host.run(sim.Prompt(ids=ids, ends=ends, tokens=ends[-1], marks=marks), request.at)
    return ratio(host, requests)


def clairvoyant(requests):
    """Each block on its own, knowing all its uses: the cheapest mix of writes, lifetimes and pings."""
    edges = defaultdict(set)
    for request in requests:
        for run in request.turn.runs:
            edges[run.start >> 32].update((run.start, run.stop))
    edges = {session: sorted(each) for session, each in edges.items()}
    uses, sizes = defaultdict(list), {}
    for request in requests:  # blocks that are always used together are priced together
        ends, position = [0, *request.blocks()[1]], 0
        for run in request.turn.runs:
            cuts = edges[run.start >> 32]
            for start, stop in pairwise(cuts[bisect_left(cuts, run.start) : bisect_right(cuts, run.stop)]):
                uses[request.turn.model, start].append(request.at)
                sizes[request.turn.model, start] = ends[position + stop - start] - ends[position]
                position += stop - start
    cost = sum(sizes[key] * _cheapest(times) for key, times in uses.items())
    return cost / sum(sizes[key] * len(times) for key, times in uses.items())


def _cheapest(times):
    """`none`, `short` and `long` are the least cost so far, by the lifetime that the block is held under."""
    none, short, long, before = 0, float("inf"), float("inf"), times[0]
    for at in times:
        gap, before = at - before, at
        short += READ * (1 + max(0, -((300 - gap) // 285)))
        long += READ * (1 + max(0, -((3600 - gap) // 3585)))
        # A request may lengthen what it reads for nothing, by writing one more block for an hour.
        none, short, long = (
            min(none + 1, short, long),
            min(none + WRITE["5m"], short, long),
            min(none + WRITE["1h"], short, long),
        )
    return none


def warmlane(requests, *, keep_alive):
    host, provider = sim.presets.anthropic(MODEL), Catalog().provider("anthropic")
    rates = partial(PriceList(provider).rates, MODEL, "messages")
    contract = provider.contract(MODEL, "messages")
    targets = [
        Target(name="host", model=MODEL, account="host", self_hosted=False, contract=contract, rates=rates)
    ]
    pool = Pool(targets, Policy())
    dispatcher, caller, allowance = Dispatcher(), Caller(), Allowance(keep_alive=keep_alive)
    pings = KeepAlive(dispatcher.warmth, dispatcher.ping_budget, usd_per_day=1e9)

    def serve(sent, outcome, now):
        usage = host.run(sent, now).usage
        outcome.result = "ok"
        outcome.usage = Usage(usage.input, usage.read, usage.written, 0, usage.written_by_ttl.get("1h", 0))
        return outcome

    def send_pings(until):
        while (at := pings.next_at()) is not None and at <= until:
            for job in pings.due(at):
                ids, ends, marks = job.payload
                ping = sim.Prompt(ids=ids, ends=ends, tokens=ends[-1] + PING_OVERHEAD_TOKENS, marks=marks)
                pings.done(job, serve(ping, Outcome(started_at=at), at))

    for request in requests:
        send_pings(request.at)
        ids, ends = request.blocks()
        head = request.turn.head_blocks
        kinds = bytes([MARKABLE]) * len(ids)
        prompt = Prompt(
            format="messages",
            model=MODEL,
            digests=ids.tobytes(),
            ends=ends,
            kinds=kinds,
            head=head,
            opening=head + 1,
        )
        plan = dispatcher.plan(prompt, pool, caller, request.at, allowance)
        flight = dispatcher.send(plan, plan.candidates[0], caller, request.at)
        dispatcher.edited(flight, Edits(markers=dispatcher.marking(flight)))
        marks = [sim.Mark(mark.depth - 1, mark.ttl or "5m") for mark in flight.prompt.marks]
        serve(sim.Prompt(ids=ids, ends=ends, tokens=ends[-1], marks=marks), flight.outcome, request.at)
        dispatcher.accepted(flight)
        dispatcher.settle(flight, request.at)
        if keep_alive:
            pings.offer(flight, (ids, ends, marks), size=0)
    send_pings(float("inf") if requests[0].turn.head_blocks else requests[-1].at)
    return ratio(host, requests)


POLICIES = {
    "no caching": lambda requests: 1,
    "system only, 5 min": partial(fixed, ttl="5m", tail=False),
    "last message, 5 min": partial(fixed, ttl="5m"),
    "last message, 1 h": partial(fixed, ttl="1h"),
    "Warmlane, defaults": partial(warmlane, keep_alive=False),
    "Warmlane, keep-alive allowed": partial(warmlane, keep_alive=True),
    "clairvoyant bound": clairvoyant,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", nargs="+", default=["agent", "chat", "synthetic"])
    parser.add_argument("--only", default="", help="run the policies whose name holds this")
    options = parser.parse_args()
    loaded = [load(name) for name in options.traces]
    table = Table("", *options.traces, title="Simulated input bill; no caching = 1")
    for name, policy in POLICIES.items():
        if options.only in name:
            table.add_row(name, *(f"{policy(requests):.3f}" for requests in loaded))
    Console().print(table)


if __name__ == "__main__":
    main()
