"""Finding the earlier request that a prompt is most like, even where its start has changed."""

from msgspec import Struct

from warmlane.core.entries import Entry
from warmlane.core.miss import Sighting
from warmlane.core.prompt import DIGEST_BYTES, Prompt, shared_depth
from warmlane.core.recent import Recent

MAX_BYTES = 24 * 2**20
TRACE_BYTES = 1500  # beside its digests
LOOK_BACK = 32  # segments from the end in which an earlier prompt's end is looked for
SMALL_EDIT_TOKENS = 600


class Trace(Struct, kw_only=True, eq=False):
    """What is kept of a request. It has no text."""

    seen: Sighting
    prompt: Prompt  # without its sizes
    credential: int
    left: list[Entry]
    ends: tuple[bytes, ...] = ()  # the anchors that only its next turn has a use for


class Overlap(Struct):
    trace: Trace
    intact: int  # segments of the common prefix
    reach: int  # segments up to the last one that the two share
    tokens: int  # that they share, with small edits between them counted in
    whole: bool  # the ancestor's last segment is among them


class Ancestors:
    """Each request is filed under a few of its segments: its end, its first message, its head."""

    def __init__(self) -> None:
        self._traces: Recent[bytes, Trace] = Recent(MAX_BYTES)

    def nearest(self, tenant: bytes, prompt: Prompt, seen_depth: int) -> Overlap | None:
        """`seen_depth` is where the prompt's longest known prefix ends, if the caller knows."""
        likely = self._traces.get(_pair(tenant, prompt, seen_depth)) if seen_depth else None
        if likely and prompt.digests.startswith(likely.prompt.digests):
            return _overlap(likely, prompt)
        ends = [
            _pair(tenant, prompt, depth)
            for depth in range(prompt.depth, max(0, prompt.depth - LOOK_BACK), -1)
        ]
        best = None
        for trace in dict.fromkeys(self._traces.get_all(ends + _landmarks(tenant, prompt))):
            if trace and trace.prompt.format == prompt.format:
                overlap = _overlap(trace, prompt)
                if best is None or (overlap.tokens, overlap.intact) > (best.tokens, best.intact):
                    best = overlap
        return best

    def add(self, tenant: bytes, prompt: Prompt, trace: Trace, successor_of: Trace | None) -> None:
        if successor_of and self._traces.get(successor_of.ends[0]) is successor_of:
            for anchor in successor_of.ends:
                self._traces.pop(anchor)
        before_last = prompt.markable_at(prompt.depth - 1) or prompt.depth - 1
        trace.ends = (_pair(tenant, prompt, prompt.depth), _pair(tenant, prompt, before_last))
        self._traces.put_all(_landmarks(tenant, prompt), trace)
        self._traces.put_all(trace.ends[1:], trace)
        self._traces.put(trace.ends[0], trace, TRACE_BYTES + len(prompt.digests))


def _pair(tenant: bytes, prompt: Prompt, depth: int) -> bytes:
    """Two segments, since one alone may be as common as "ok"."""
    return tenant + prompt.digests[(depth - 2) * DIGEST_BYTES if depth > 2 else 0 : depth * DIGEST_BYTES]


def _landmarks(tenant: bytes, prompt: Prompt) -> list[bytes]:
    # The last segment of a Messages head holds only settings.
    head, digests = prompt.head - (prompt.format == "messages"), prompt.digests
    places = (prompt.opening, prompt.head, head - 1, head // 2, 0)
    return [
        digest + tenant for at in places if (digest := digests[at * DIGEST_BYTES : (at + 1) * DIGEST_BYTES])
    ]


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
