"""Caches that need no marker."""

import math
from bisect import bisect_right
from collections import OrderedDict, deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from warmlane.sim.cache.entry import Hit, readable_at, sooner
from warmlane.sim.prompt import SECONDS, Progress, Prompt
from warmlane.sim.settings import Settings


@dataclass(slots=True)
class _Block:
    tokens: int
    lifetime: float
    writer: Progress
    unit: Progress | None = None  # the request that made this block the end of a unit


class PrefixCache:
    """Serves the longest stored prefix."""

    def __init__(self, rules: Settings) -> None:
        self.rules = rules
        self.tokens = 0
        self._blocks: OrderedDict[Hashable, _Block] = OrderedDict()  # least recently used first
        self._used: dict[Hashable, float] = {}  # apart from the blocks, so that a prefix renews in one call

    def find(self, prompt: Prompt, now: float) -> Hit:
        rules = self.rules
        # From the end, since a conversation is mostly warm.
        for count in range(bisect_right(prompt.ends, prompt.tokens), 0, -1):
            block = self._live(prompt.ids[count - 1], now)
            if block and self._serves(block, now):
                end = min(prompt.ends[count - 1], prompt.tokens - 1)  # the last token is always computed
                if prompt.tokens - end < rules.holdback:
                    end -= rules.holdback
                end -= end % rules.block
                return Hit(count, end) if end >= max(rules.minimum, 1) else Hit()
        return Hit()

    def store(self, prompt: Prompt, hit: Hit, now: float, writer: Progress) -> Mapping[str | None, int]:
        rules, ids, ends = self.rules, prompt.ids, prompt.ends
        count = len(ids) if rules.keeps_output else bisect_right(ends, prompt.tokens)
        if not (prompt.writes and count and ends[count - 1] >= rules.minimum):
            count = hit.blocks
        lifetime = SECONDS[prompt.ttl] if prompt.ttl else rules.lifetime_s or math.inf
        reply = Progress(writer.ended, writer.ended)
        for i in range(hit.blocks, count):
            by = writer if ends[i] <= prompt.tokens else reply
            if block := self._live(ids[i], now):
                block.writer = sooner(block.writer, by, rules)
                continue
            self._drop(ids[i])
            self._blocks[ids[i]] = block = _Block(ends[i] - (ends[i - 1] if i else 0), lifetime, by)
            self.tokens += block.tokens
        self._touch(prompt, 0 if rules.renews else hit.blocks, count, now)
        self._evict(now)

        kept = min(ends[count - 1], prompt.tokens) if count > hit.blocks else 0
        written = kept - kept % rules.block - hit.tokens
        return {prompt.ttl: written} if written > 0 else {}

    def _serves(self, block: _Block, now: float) -> bool:
        return now >= readable_at(block.writer, self.rules)

    def _live(self, key: Hashable, now: float) -> _Block | None:
        block = self._blocks.get(key)
        return block if block and now < self._used[key] + block.lifetime else None

    def _touch(self, prompt: Prompt, start: int, stop: int, now: float) -> None:
        # Tail first, so that eviction eats a prefix from its end. No Python loop: traces are long.
        keys = prompt.ids[start:stop][::-1]
        try:
            deque(map(self._blocks.move_to_end, keys), maxlen=0)
        except KeyError:  # with mixed lifetimes, a block can outlive those before it
            keys = [key for key in keys if key in self._blocks]
            deque(map(self._blocks.move_to_end, keys), maxlen=0)
        self._used.update(dict.fromkeys(keys, now))

    def _evict(self, now: float) -> None:
        capacity = math.inf if self.rules.capacity is None else self.rules.capacity
        while self._blocks:
            oldest = next(iter(self._blocks))
            if self.tokens <= capacity and self._live(oldest, now):
                return
            self._drop(oldest)

    def _drop(self, key: Hashable) -> None:
        if block := self._blocks.pop(key, None):
            self.tokens -= block.tokens
            del self._used[key]


class UnitCache(PrefixCache):
    """Serves only a whole stored unit: A+B then A+C misses, and A+D then hits A."""

    def _serves(self, block: _Block, now: float) -> bool:
        return block.unit is not None and now >= readable_at(block.unit, self.rules)

    def store(self, prompt: Prompt, hit: Hit, now: float, writer: Progress) -> Mapping[str | None, int]:
        ids, step = prompt.ids, self.rules.unit_interval
        given = bisect_right(prompt.ends, prompt.tokens)
        common = next((n for n in range(given, 0, -1) if self._live(ids[n - 1], now)), 0)
        written = super().store(prompt, hit, now, writer)
        intervals = (bisect_right(prompt.ends, end) for end in range(step, prompt.tokens, step))
        for count in (common, given, len(ids), *intervals):
            if count and (block := self._blocks.get(ids[count - 1])):
                block.unit = sooner(block.unit or writer, writer, self.rules)
        return written
