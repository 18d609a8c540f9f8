"""When a write, a longer lifetime or a keep-alive ping pays. Prices are multiples of the input price."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from warmlane.core.contract import Lifetime
from warmlane.core.prompt import Prompt
from warmlane.core.returns import Odds, Returns, up_to, within
from warmlane.core.traffic import MAX_LOOK_AHEAD, Traffic

PING_MARGIN_S = 15
MAX_PINGS = 12
PING_OVERHEAD_TOKENS = 20


class Allowance(Struct, frozen=True, kw_only=True):
    """What the operator lets us do."""

    markers: bool = True
    keep_alive: bool = False
    max_lifetime_s: float = 3600


class Part(Struct, gc=False):
    """A stretch of a prompt that may be used again with or without what follows it."""

    depth: int
    classes: tuple[int, int]
    returns: tuple[Returns, Returns]  # what is known of those classes
    odds: Odds
    seen: bool  # an earlier prompt had it too


def part_depths(prompt: Prompt, seen_depth: int) -> tuple[int, int, int]:
    """The ends of what was seen before, of all but the last block, and of the whole prompt."""
    if not (last := prompt.markable_at(prompt.depth)):
        return seen_depth, seen_depth, prompt.depth
    seen = prompt.markable_at(seen_depth)
    return seen, max(seen, prompt.markable_at(last - 1)), last


def ping_plan(odds: Odds, lifetime_s: float, gain: float, cost: float) -> tuple[int, float, float]:
    """The best number of pings, the odds of a return while they last, and what they should cost."""
    step_s, first = lifetime_s - PING_MARGIN_S, within(odds, lifetime_s)
    best, best_value, spent, before = (0, first, 0.0), 0.0, 0.0, first
    for count in range(1, MAX_PINGS + 1):
        if gain * (odds[-1] - first) - spent - cost * (1 - before) <= best_value:
            break
        spent += cost * (1 - before)
        before = within(odds, lifetime_s + count * step_s)
        if (value := gain * (before - first) - spent) > best_value:
            best, best_value = (count, before, spent), value
    return best


def choose_write(
    prompt: Prompt,
    parts: Sequence[Part],
    read_depth: int,
    lifetimes: Sequence[Lifetime],
    read_factor: float,
    traffic: Traffic,
    *,
    keep_alive: bool,
) -> tuple[int, Lifetime]:
    """How deep to write, and for how long."""
    if traffic.longest_gap_s <= lifetimes[0].seconds:
        lifetimes = lifetimes[:1]
    # Only gaps that have been seen can pay for a write.
    parts = [replace(part, odds=up_to(part.odds, traffic.longest_gap_s)) for part in parts]
    options = [
        (*_deepest(prompt, parts, read_depth, life, read_factor, keep_alive), life) for life in lifetimes
    ]
    paying = [(depth, part, life) for depth, part, life in options if part]
    if not paying:
        return read_depth, lifetimes[0]
    if len(paying) > 1:
        depth, part, _ = max(paying, key=lambda option: option[0])
        new_share = 1 - prompt.tokens_at(read_depth) / prompt.tokens_at(depth)
        grows = 0 if part.seen and depth < prompt.depth else traffic.growth()

        def bill(option: tuple[int, Part, Lifetime]) -> float:
            life = option[2]
            return life.write_factor * new_share + later_cost(part.odds, life, read_factor, grows, keep_alive)

        paying = [min(paying, key=bill)]
    return paying[0][0], paying[0][2]


def later_cost(odds: Odds, life: Lifetime, read_factor: float, growth: float, keep_alive: bool) -> float:
    """The cost of the requests still to come, for each token of this one, if they all keep to a lifetime."""
    ever = max(odds[-1], 1e-9)
    hits, pings = _kept(odds, life, read_factor, keep_alive)
    each = life.write_factor + (pings - hits * (1 - growth) * (life.write_factor - read_factor)) / ever
    return each * min(MAX_LOOK_AHEAD, ever / max(1 - ever, 1e-9))


def _deepest(
    prompt: Prompt,
    parts: Sequence[Part],
    read_depth: int,
    life: Lifetime,
    read_factor: float,
    keep_alive: bool,
) -> tuple[int, Part | None]:
    best: tuple[int, Part | None] = (read_depth, None)
    best_value, value, start, premium = 0.0, 0.0, read_depth, life.write_factor - 1
    for part in parts:
        if part.depth > start:
            hits, pings = _kept(part.odds, life, read_factor, keep_alive)
            # A hit saves the input price, and also the premium if that request would have written.
            worth = hits * (1 - read_factor + premium * hits) - pings - premium
            value += worth * (prompt.tokens_at(part.depth) - prompt.tokens_at(start))
            start = part.depth
            if value > best_value:
                best, best_value = (part.depth, part), value
    return best


def _kept(odds: Odds, life: Lifetime, read_factor: float, keep_alive: bool) -> tuple[float, float]:
    """The odds of a hit, and the expected cost of pings."""
    if not keep_alive:
        return within(odds, life.seconds), 0
    return ping_plan(odds, life.seconds, life.write_factor - read_factor, read_factor)[1:]
