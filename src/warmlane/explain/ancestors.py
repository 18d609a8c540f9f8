"""Finding the earlier request that a prompt is most like, even where its start has changed."""

from collections import Counter

from msgspec import Struct

from warmlane.core.entries import Entry
from warmlane.core.miss import Sighting
from warmlane.core.prompt import DIGEST_BYTES, Prompt, shared_depth
from warmlane.core.recent import Recent

MAX_BYTES = 24 * 2**20
TRACE_BYTES = 1500  # beside its digests
LOOK_BACK = 32  # segments from the end in which an earlier prompt's end is looked for
SMALL_EDIT_TOKENS = 600
TELLING_TOKENS = 64  # fewer may be alike in any two conversations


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

    @property
    def extended(self) -> bool:
        return self.whole and self.intact == self.reach


class Ancestors:
    """Each request is filed under a few of its segments: its end, its first message, its head."""

    def __init__(self) -> None:
        self._traces: Recent[bytes, Trace] = Recent(MAX_BYTES)

    def nearest(self, tenant: bytes, prompt: Prompt, seen_depth: int, aliases: list[bytes]) -> Overlap | None:
        """`seen_depth` is where the prompt's longest known prefix ends, if the caller knows."""
        likely = self._traces.get(_pair(tenant, prompt, seen_depth)) if seen_depth else None
        if likely and prompt.digests.startswith(likely.prompt.digests):
            return _overlap(likely, prompt)
        ends = [
            _pair(tenant, prompt, depth)
            for depth in range(prompt.depth, max(0, prompt.depth - LOOK_BACK), -1)
        ]
        traces = dict.fromkeys(self._traces.get_all(ends + _landmarks(tenant, prompt) + aliases))
        overlaps = [_overlap(each, prompt) for each in traces if each and each.prompt.format == prompt.format]
        # A change that came before a prompt which this one extends was blamed on that prompt.
        since = max((each.trace.seen.started_at for each in overlaps if each.extended), default=0)
        return max(
            (each for each in overlaps if each.reach == each.intact or each.trace.seen.started_at >= since),
            key=lambda each: _nearness(each, prompt),
            default=None,
        )

    def add(
        self, tenant: bytes, prompt: Prompt, trace: Trace, successor_of: Trace | None, aliases: list[bytes]
    ) -> None:
        if successor_of and self._traces.get(successor_of.ends[0]) is successor_of:
            # After a change, the old prompt's landmarks still hold it in memory.
            freed = prompt.digests.startswith(successor_of.prompt.digests)
            for anchor in successor_of.ends:
                self._traces.pop(anchor, freed=freed)
        before_last = prompt.markable_at(prompt.depth - 1) or prompt.depth - 1
        trace.ends = (_pair(tenant, prompt, prompt.depth), _pair(tenant, prompt, before_last))
        self._traces.put_all(_landmarks(tenant, prompt) + aliases, trace)
        self._traces.put_all(trace.ends[1:], trace)
        self._traces.put(trace.ends[0], trace, TRACE_BYTES + len(prompt.digests))


def _nearness(overlap: Overlap, prompt: Prompt) -> tuple[int, int, bool, float]:
    old = overlap.trace.prompt
    same_cache = old.model == prompt.model and old.settings == prompt.settings
    return overlap.tokens, overlap.intact, same_cache, overlap.trace.seen.started_at


def _pair(tenant: bytes, prompt: Prompt, depth: int) -> bytes:
    """Two segments, since one alone may be as common as "ok"."""
    return tenant + prompt.digests[(depth - 2) * DIGEST_BYTES if depth > 2 else 0 : depth * DIGEST_BYTES]


def _landmarks(tenant: bytes, prompt: Prompt) -> list[bytes]:
    # The last segment of a Messages head holds only settings.
    head, digests = prompt.head - (prompt.format == "messages"), prompt.digests
    places = (prompt.opening, prompt.head, head - 1, head // 2, 0)
    marks = [
        digest + tenant for at in places if (digest := digests[at * DIGEST_BYTES : (at + 1) * DIGEST_BYTES])
    ]
    # Its whole head, in its own cache: a side request or a near copy must not hide that.
    own = hash((digests[: max(1, head) * DIGEST_BYTES], prompt.model, prompt.settings))
    return [*marks, b"%d%s" % (own, tenant)]


def _overlap(trace: Trace, prompt: Prompt) -> Overlap:
    old = memoryview(trace.prompt.digests).cast("Q")
    intact = shared_depth(trace.prompt.digests, prompt.digests)
    base, head = prompt.tokens_at(intact), prompt.tokens_at(prompt.head)
    overlap = Overlap(trace, intact, intact, base, intact == len(old))
    if overlap.whole or intact == prompt.depth:
        return overlap
    new, later = memoryview(prompt.digests).cast("Q"), Counter(old[intact:])
    in_head = in_history = 0  # tokens shared after the break
    for index in [index for index, digest in enumerate(new[intact:], intact) if digest in later]:
        if not later[new[index]]:  # a second "Go on" is not the ancestor's
            continue
        later[new[index]] -= 1
        end = prompt.ends[index]
        size, last = end - prompt.tokens_at(index), new[index] == old[-1]
        if index < prompt.head:
            in_head += size
        else:
            in_history += size
        # A long head must not make up for a history that is another conversation's.
        alike = 2 * (in_head + in_history) >= end - base and 2 * in_history >= end - max(base, head)
        # The last turns of a conversation name it, even behind a summary.
        resumed = (
            last
            and trace.prompt.opening < len(old)
            and new[index - 1] == old[-2]
            and in_history >= TELLING_TOKENS
        )
        if size and (alike or resumed):
            overlap.reach, overlap.tokens, overlap.whole = index + 1, end, last
    if overlap.reach < prompt.head and is_small_edit(head - base - in_head, head):
        overlap.reach, overlap.tokens = prompt.head, head
    elif overlap.reach == intact >= prompt.head and in_history > SMALL_EDIT_TOKENS:
        overlap.reach, overlap.tokens = intact + 1, base + in_history
    return overlap


def is_small_edit(tokens: int, whole: int) -> bool:
    return tokens <= min(SMALL_EDIT_TOKENS, whole / 4)
