"""Policies side by side on one fleet, and on fleets of several sizes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from msgspec import Struct

from warmlane.replay.fleet import Figures, Run, Setup
from warmlane.replay.traces import Trace


class Point(Struct):
    replicas: int
    cache_tokens: int
    policies: dict[str, Figures]


class Need(Struct):
    policy: str
    cache_tokens: int
    replicas: int | None  # None: more than any that was tried


def compare(
    trace: Trace, policies: Sequence[str], setup: Setup, advance: Callable[[float], None] = lambda _: None
) -> dict[str, Figures]:
    """Users who wait send less, so policies see different requests. `pooled` gets the first one's."""
    figures, pooled = {}, None
    for policy in policies:
        run = Run(trace, policy, setup, advance)
        figures[policy] = run.figures()
        pooled = pooled or run.pooled(setup.replicas * setup.cache_tokens)
    return figures | {"pooled": pooled or Figures(None)}


def sweep(
    trace: Trace,
    policies: Sequence[str],
    setup: Setup,
    replicas: Sequence[int],
    caches: Sequence[int],
    advance: Callable[[float], None] = lambda _: None,
) -> list[Point]:
    return [
        Point(
            count, size, compare(trace, policies, replace(setup, replicas=count, cache_tokens=size), advance)
        )
        for size in caches
        for count in replicas
    ]


def needs(points: Sequence[Point], policies: Sequence[str], target_p90_s: float) -> list[Need]:
    """The fewest replicas of each cache size that meet the target."""

    def fewest(policy: str, size: int) -> int | None:
        waits = {
            each.replicas: each.policies[policy].ttft_p90_s for each in points if each.cache_tokens == size
        }
        return min((n for n, p90 in waits.items() if p90 is not None and p90 <= target_p90_s), default=None)

    sizes = sorted({each.cache_tokens for each in points})
    return [Need(policy, size, fewest(policy, size)) for policy in policies for size in sizes]
