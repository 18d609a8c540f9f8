"""The least that a trace could cost, to one who knew every request in advance."""

from collections import defaultdict
from math import ceil, inf

from warmlane.core.spending import PING_MARGIN_S
from warmlane.replay.market import Offer
from warmlane.replay.recording import Request
from warmlane.replay.traces import spans_of


def least_cost_ratio(requests: list[Request], offer: Offer, now: float) -> float:
    """Each block on its own, knowing all its uses: the cheapest mix of writes, lifetimes and pings."""
    plain, marked = (offer.rates(0, now, marked=each) for each in (False, True))
    writes = (marked.cache_write, *[marked.cache_write_long] * len(offer.lifetimes))
    ways = [(life.seconds, write / plain.input) for life, write in zip(offer.lifetimes, writes, strict=False)]
    if offer.contract.automatic:
        ways.append((offer.contract.lifetime_s, plain.cache_write / plain.input))
    read = min(plain.cache_read, marked.cache_read) / plain.input

    cuts = sorted({edge for each in requests for run in each.runs for edge in (run.start, run.stop)})
    uses: defaultdict[tuple[str, int], list[float]] = defaultdict(list)
    sizes = {}
    for request in requests:  # blocks that are always used together are priced together
        left = request.tokens
        for start, stop in spans_of([(run.start, len(run)) for run in request.runs], cuts):
            uses[request.model, start].append(request.at)
            sizes[request.model, start] = size = min(left, (stop - start) * request.block_tokens)
            left -= size
    cost = sum(sizes[key] * _cheapest(times, ways, read) for key, times in uses.items())
    return cost / sum(sizes[key] * len(times) for key, times in uses.items())


def _cheapest(times: list[float], ways: list[tuple[float, float]], read: float) -> float:
    """`ways` are lifetimes with their write factors; `held` is the least cost so far under each."""
    unheld, held, before = 0.0, [inf] * len(ways), times[0]
    for at in times:
        gap, before = at - before, at
        hit = inf
        for cost, (lifetime_s, _) in zip(held, ways, strict=True):
            pings = ceil((gap - lifetime_s) / max(1, lifetime_s - PING_MARGIN_S)) if gap > lifetime_s else 0
            hit = min(hit, cost + read * (1 + pings))
        # A request may lengthen what it reads for nothing, by writing one more block for longer.
        unheld, held = min(unheld + 1, hit), [min(unheld + write, hit) for _, write in ways]
    return unheld
