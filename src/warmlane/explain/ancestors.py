"""Finding the earlier request that a prompt is most like, even where its start has changed."""

from collections.abc import Iterator

from msgspec import Struct

from warmlane.core.entries import Entry
from warmlane.core.miss import Sighting
from warmlane.core.prompt import DIGEST_BYTES, Prompt, shared_depth
from warmlane.core.recent import Recent

MAX_BYTES = 32 * 2**20
TRACE_BYTES = 1500  # beside its digests
LOOK_BACK = 48  # segments from the end in which an earlier prompt's end is looked for
SMALL_EDIT_TOKENS = 600


class Trace(Struct, kw_only=True, eq=False):
    """What is kept of a request. It has no text."""

    seen: Sighting
    prompt: Prompt  # without its sizes
    credential: int
    left: list[Entry]
    anchors: list[int]


class Overlap(Struct):
    trace: Trace
    intact: int  # segments of the common prefix
    reach: int  # segments up to the last one that the two share
    tokens: int  # that they share, with small edits between them counted in
    whole: bool  # the ancestor's last segment is among them


class Ancestors:
    """Each request is filed under a few of its segments: its end, its first message, its head."""

    def __init__(self) -> None:
        self._traces: Recent[int, Trace] = Recent(MAX_BYTES)

    def nearest(self, tenant: str | None, prompt: Prompt) -> Overlap | None:
        best, tried = None, list[Trace]()
        for anchor in self._places(tenant, prompt):
            trace = self._traces.get(anchor)
            if trace and trace not in tried and trace.prompt.format == prompt.format:
                tried.append(trace)
                overlap = _overlap(trace, prompt)
                if overlap.whole and overlap.intact == overlap.reach and best is None:
                    return overlap
                if best is None or (overlap.tokens, overlap.intact) > (best.tokens, best.intact):
                    best = overlap
        return best

    def add(self, trace: Trace, successor_of: Trace | None) -> None:
        for anchor in successor_of.anchors if successor_of else ():
            if self._traces.get(anchor) is successor_of:
                self._traces.pop(anchor)
        weight = (TRACE_BYTES + len(trace.prompt.digests)) // 3  # its anchors in the head are soon taken over
        for anchor in trace.anchors:
            self._traces.put(anchor, trace, weight)

    def anchors(self, tenant: str | None, prompt: Prompt) -> list[int]:
        ends = (prompt.depth, prompt.markable_at(prompt.depth - 1) or prompt.depth - 1)
        return [_pair(tenant, prompt, depth) for depth in ends if depth > 0] + _landmarks(tenant, prompt)

    def _places(self, tenant: str | None, prompt: Prompt) -> Iterator[int]:
        for depth in range(prompt.depth, max(0, prompt.depth - LOOK_BACK), -1):
            yield _pair(tenant, prompt, depth)
        yield from _landmarks(tenant, prompt)


def _pair(tenant: str | None, prompt: Prompt, depth: int) -> int:
    """Two segments, since one alone may be as common as "ok"."""
    return hash((tenant, prompt.digests[max(0, depth - 2) * DIGEST_BYTES : depth * DIGEST_BYTES]))


def _landmarks(tenant: str | None, prompt: Prompt) -> list[int]:
    # The last segment of a Messages head holds only settings.
    head = prompt.head - (prompt.format == "messages")
    places = dict.fromkeys((prompt.opening, prompt.head, head - 1, head // 2, 0))
    starts = [place * DIGEST_BYTES for place in places if 0 <= place < prompt.depth]
    return [hash((tenant, prompt.digests[start : start + DIGEST_BYTES], 1)) for start in starts]


def _overlap(trace: Trace, prompt: Prompt) -> Overlap:
    old = memoryview(trace.prompt.digests).cast("Q")
    intact = shared_depth(trace.prompt.digests, prompt.digests)
    base = prompt.tokens_at(intact)
    overlap = Overlap(trace, intact, intact, base, intact == len(old))
    if overlap.whole or intact == prompt.depth:
        return overlap
    new, later, matched, shared_head = memoryview(prompt.digests).cast("Q"), set(old[intact:]), 0, base
    for index in [index for index, digest in enumerate(new[intact:], intact) if digest in later]:
        size = prompt.ends[index] - prompt.tokens_at(index)
        matched += size
        shared_head += size if index < prompt.head else 0
        if size and 2 * matched >= prompt.ends[index] - base:
            overlap.reach, overlap.tokens, overlap.whole = (
                index + 1,
                prompt.ends[index],
                new[index] == old[-1],
            )
    head = prompt.tokens_at(prompt.head)
    if overlap.reach < prompt.head and head - shared_head <= min(SMALL_EDIT_TOKENS, head / 4):
        overlap.reach, overlap.tokens = prompt.head, head
    elif overlap.reach == intact and matched > SMALL_EDIT_TOKENS:  # a few turns kept behind a summary
        overlap.reach, overlap.tokens = intact + 1, base + matched
    return overlap
