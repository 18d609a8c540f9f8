"""What one publisher's batches add up to."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from msgspec import Struct

from warmlane.engines.kv_batches import CLEARED, REMOVED, STORED, Event, Hash, events_in


class CacheNews(Struct, frozen=True):
    resident_tokens: int  # in GPU blocks; at least this many, if not `complete`
    evicted_tokens: int  # by this batch
    cleared: bool  # the engine emptied its cache, or restarted
    complete: bool  # no event was missed since the cache was last empty


@dataclass
class _Group:
    """A set, not a count for each hash: vLLM can announce a block again on a hit."""

    blocks: dict[Hash, int] = field(default_factory=dict)
    tokens: int = 0
    block_tokens: int = 0

    def store(self, event: Event) -> None:
        self.block_tokens = size = event.block_size
        for block in event.block_hashes:
            self.tokens += size - self.blocks.get(block, 0)
            self.blocks[block] = size

    def remove(self, event: Event) -> int:
        """Returns the tokens evicted, with those of blocks that we never saw stored."""
        sizes = [self.blocks.pop(block, 0) for block in event.block_hashes]
        self.tokens -= sum(sizes)
        return sum(size or self.block_tokens for size in sizes)


class Tally:
    def __init__(self, *, restarted: bool = False) -> None:
        self.next_sequence = 0
        self._groups: defaultdict[int, _Group] = defaultdict(_Group)
        self._complete, self._cleared = True, restarted
        self._last_digest: int | None = None

    def ends_with(self, payload: bytes) -> bool:
        return hash(payload) == self._last_digest

    def add(self, sequence: int, payload: bytes) -> CacheNews:
        events = events_in(payload)
        if events is None or sequence != self.next_sequence:
            self._forget(complete=False)  # any block may have gone unseen, and would be counted for ever
        self.next_sequence, self._last_digest = sequence + 1, hash(payload)
        cleared, self._cleared = self._cleared, False
        evicted: Counter[int] = Counter()
        for event in events or ():
            group, on_gpu = event.group_idx or 0, event.medium in (None, "GPU")
            if event.type == CLEARED:
                self._forget(complete=True)
                cleared = True
            elif event.type == STORED and on_gpu:
                self._groups[group].store(event)
            elif event.type == REMOVED and on_gpu:
                evicted[group] += self._groups[group].remove(event)
        # Full attention holds the most: sliding windows and recurrent layers let go early.
        main = max(self._groups, key=lambda group: self._groups[group].tokens, default=0)
        return CacheNews(self._groups[main].tokens, evicted[main], cleared, self._complete)

    def _forget(self, *, complete: bool) -> None:
        self._complete = complete
        for group in self._groups.values():
            group.blocks, group.tokens = {}, 0
