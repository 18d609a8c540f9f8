"""Caches that store a prefix only where a marker ends it."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from warmlane.sim.cache.entry import Hit, readable_at, sooner
from warmlane.sim.errors import Refused
from warmlane.sim.prompt import SECONDS, Mark, Progress, Prompt
from warmlane.sim.settings import Settings


def check_marks(marks: Sequence[Mark], rules: Settings) -> None:
    """Refuse what `cache_control` hosts refuse. The other dialects ignore surplus markers instead."""
    if rules.markers != "cache_control":
        return
    if len(marks) > rules.max_markers:
        limit = f"A maximum of {rules.max_markers} blocks with cache_control may be provided."
        raise Refused(f"{limit} Found {len(marks)}.")
    for before, after in pairwise(marks):
        if SECONDS[after.ttl] > SECONDS[before.ttl]:
            raise Refused(
                f"a ttl='{after.ttl}' cache_control block must not come after a ttl='{before.ttl}' "
                "cache_control block. Note that blocks are processed in the following order: "
                "`tools`, `system`, `messages`."
            )


@dataclass(slots=True)
class _Entry:
    lifetime: float
    expires: float
    writer: Progress


class MarkedCache:
    def __init__(self, rules: Settings) -> None:
        self.rules = rules
        self._entries: dict[Hashable, _Entry] = {}
        self._sweep_at = 1024

    def find(self, prompt: Prompt, now: float) -> Hit:
        for block in sorted(self._looks_at(prompt), reverse=True):
            entry = self._live(prompt.ids[block], now)
            if entry and now >= readable_at(entry.writer, self.rules):
                return Hit(block + 1, prompt.ends[block])
        return Hit()

    def store(self, prompt: Prompt, hit: Hit, now: float, writer: Progress) -> Mapping[str | None, int]:
        read = self._entries[prompt.ids[hit.blocks - 1]] if hit.blocks else None
        if read:
            self._renew(read, now)
        marks = [mark for mark in self._writes_at(prompt) if prompt.ends[mark.block] >= self.rules.minimum]
        written: Counter[str | None] = Counter()
        billed = hit.tokens
        for i, mark in enumerate(marks):
            key, lifetime = prompt.ids[mark.block], float(SECONDS[mark.ttl])
            entry = self._live(key, now)
            if read and mark.block < hit.blocks:
                # Inside the hit nothing is charged, so a marker there buys no more time than the hit has.
                entry = entry or _Entry(min(lifetime, read.lifetime), read.expires, read.writer)
                entry.expires = min(entry.expires, now + entry.lifetime)
                self._renew(entry, now)
            else:
                # Tokens are held as long as the longest-lived entry that contains them.
                ttl = max((later.ttl for later in marks[i:]), key=SECONDS.__getitem__)
                written[ttl] += prompt.ends[mark.block] - billed
                billed = prompt.ends[mark.block]
                lifetime = max(lifetime, entry.lifetime) if entry else lifetime
                by = sooner(entry.writer, writer, self.rules) if entry else writer
                entry = _Entry(lifetime, now + lifetime, by)
            self._entries[key] = entry
        self._sweep(now)
        return +written

    def _writes_at(self, prompt: Prompt) -> Sequence[Mark]:
        rules = self.rules
        if rules.markers == "last":
            return prompt.marks[-1:]
        if rules.markers == "cache_control":
            return prompt.marks
        stops = _stops(prompt)
        if prompt.explicit or not stops:
            return prompt.marks[-rules.max_markers :]
        implicit = Mark(stops[-1], prompt.ttl or rules.default_ttl)
        return sorted([*prompt.marks[1 - rules.max_markers :], implicit])

    def _looks_at(self, prompt: Prompt) -> set[int]:
        stops, back = _stops(prompt), self.rules.lookback
        if self.rules.markers == "breakpoint":
            blocks = {mark.block for mark in (*prompt.marks[:2], *prompt.marks[-50:])}
            if not prompt.explicit:
                blocks.update(stops[-back - 1 :], () if prompt.opening is None else (prompt.opening,))
            return blocks
        blocks = set()
        for mark in self._writes_at(prompt):
            own = bisect_left(stops, mark.block)
            blocks.add(mark.block)
            if first := max(own - back + 1, 0):
                blocks.update(range(stops[first - 1] + 1, mark.block))
            else:
                blocks.update(range(mark.block))
        return blocks

    def _live(self, key: Hashable, now: float) -> _Entry | None:
        entry = self._entries.get(key)
        return entry if entry and now < entry.expires else None

    def _renew(self, entry: _Entry, now: float) -> None:
        if self.rules.renews:
            entry.expires = now + entry.lifetime

    def _sweep(self, now: float) -> None:
        if len(self._entries) >= self._sweep_at:
            self._entries = {key: entry for key, entry in self._entries.items() if now < entry.expires}
            self._sweep_at = 2 * len(self._entries) + 1024


def _stops(prompt: Prompt) -> Sequence[int]:
    return range(len(prompt.ids)) if prompt.stops is None else prompt.stops
