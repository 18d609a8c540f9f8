"""Which prefixes are warm where: a radix tree over segment digests, kept in one flat map.

A run is a stretch of digests, filed under the hash of the prefix that ends with its first segment.
A conversation extends its run in place, so a look-up takes a few steps however long the prompt is.
"""

from collections import OrderedDict
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from warmlane.core.entries import Entry
from warmlane.core.plan import Match
from warmlane.core.prompt import DIGEST_BYTES, Prompt, shared_depth
from warmlane.core.returns import Bet

MAX_BYTES = 48 * 2**20
RUN_BYTES = 600  # a run's own size, beside its digests
MAX_BETS = 12
MAX_ENTRIES = 12  # for one target in one run


class Run(Struct, array_like=True, gc=False):
    digests: bytes
    held: dict[str, list[Entry]]
    home: str  # who served the prompt that ends here
    last_at: float
    hint: int = 0
    forks: tuple[int, ...] = ()  # depths at which prompts have parted: the first few, and the latest
    turn: int = 0
    bets: list[Bet] = []


class Visit(Struct):
    """What a request leaves behind."""

    target: str
    entries: dict[str, list[Entry]]  # by target
    hint: int = 0
    turn: int = 1
    bets: Sequence[Bet] = ()


Path = list[tuple[int, Run, int, int]]  # key, run, and the depths at which the prompt enters and leaves it


class Warmth:
    def __init__(self, runs: dict[int, Run] | None = None, max_bytes: int = MAX_BYTES) -> None:
        self.runs = OrderedDict(runs or {})  # least recently used first
        self._max_bytes = max_bytes
        self.size_bytes = sum(RUN_BYTES + len(run.digests) for run in self.runs.values())

    def match(self, scope: int, prompt: Prompt, now: float) -> Match:
        path = self._walk(scope, prompt.digests)
        if not path:
            return Match()
        held: dict[str, list[Entry]] = {}
        won: list[Bet] = []
        for _, run, _, depth in path:
            if run.bets:
                won += [bet for bet in run.bets if bet.depth <= depth and not bet.won]
            for target, entries in run.held.items():
                if live := [entry for entry in _within(entries, depth) if entry.until > now]:
                    held.setdefault(target, []).extend(live)
        _, run, start, depth = path[-1]
        extends = depth == start + len(run.digests) // DIGEST_BYTES
        # A client may rewrite its last turn. But where prompts fork again and again, they share examples.
        turned = depth > prompt.opening or prompt.format == "completions"  # whose turns we cannot see
        rewritten = turned and depth not in run.forks
        return Match(
            depth=depth,
            extends=extends,
            continues=extends or rewritten or depth == prompt.depth,
            home=run.home,
            last_at=run.last_at,
            hint=run.hint,
            turn=run.turn,
            won=won,
            held=held,
        )

    def record(self, scope: int, prompt: Prompt, visit: Visit, now: float) -> None:
        if not prompt.digests:
            return
        path = self._walk(scope, prompt.digests)
        if not path:
            key = xxh3_64_intdigest(prompt.digests[:DIGEST_BYTES], scope)
            path = [(key, self._add(key, Run(b"", {}, visit.target, now)), 0, 0)]
        key, run, start, depth = path[-1]
        if depth < prompt.depth:
            self._extend(scope, prompt.digests, run, start, depth)
            path[-1] = (key, run, start, prompt.depth)
        run.home, run.last_at, run.hint, run.turn = visit.target, now, visit.hint, visit.turn
        for target, entries in visit.entries.items():
            self._hold(path, target, entries, now)
        for _, run, start, depth in path if visit.bets else ():
            new = [bet for bet in visit.bets if start < bet.depth <= depth]
            run.bets = [bet for bet in run.bets[-MAX_BETS:] if not bet.won] + new
        while self.size_bytes > self._max_bytes:
            self.size_bytes -= RUN_BYTES + len(self.runs.popitem(last=False)[1].digests)

    def renew(self, scope: int, prompt: Prompt, target: str, entries: Sequence[Entry], now: float) -> None:
        self._hold(self._walk(scope, prompt.digests), target, entries, now)

    def _hold(self, path: Path, target: str, entries: Sequence[Entry], now: float) -> None:
        # Parents are touched last, so that they outlive their children.
        for key, run, start, depth in reversed(path):
            if new := [entry for entry in _within(entries, depth) if entry.depth > start]:
                run.held[target] = _merged(run.held.get(target, []), new, now)
            self.runs.move_to_end(key)

    def _walk(self, scope: int, digests: bytes) -> Path:
        path: Path = []
        view, offset = memoryview(digests), 0
        while offset < len(digests):
            key = xxh3_64_intdigest(view[: offset + DIGEST_BYTES], scope)
            run = self.runs.get(key)
            if run is None or not (shared := shared_depth(run.digests, digests, offset) * DIGEST_BYTES):
                break
            path.append((key, run, offset // DIGEST_BYTES, (offset + shared) // DIGEST_BYTES))
            offset += shared
        return path

    def _extend(self, scope: int, digests: bytes, run: Run, start: int, depth: int) -> None:
        """The newest prompt keeps the run, and an older tail moves out. That keeps paths short."""
        offset = depth * DIGEST_BYTES
        if tail := run.digests[offset - start * DIGEST_BYTES :]:
            deeper = {name: [e for e in entries if e.depth > depth] for name, entries in run.held.items()}
            key = xxh3_64_intdigest(digests[:offset] + tail[:DIGEST_BYTES], scope)
            forks = tuple(fork for fork in run.forks if fork > depth)
            held = {name: entries for name, entries in deeper.items() if entries}
            bets = [bet for bet in run.bets if bet.depth > depth]
            self._add(key, replace(run, digests=tail, held=held, forks=forks, bets=bets))
            run.bets = [bet for bet in run.bets if bet.depth <= depth]
            run.held = {name: kept for name, entries in run.held.items() if (kept := _within(entries, depth))}
            run.forks = (*[fork for fork in run.forks if fork < depth][:3], depth)
        self.size_bytes += len(digests) - offset - len(tail)
        run.digests = digests[start * DIGEST_BYTES :]

    def _add(self, key: int, run: Run) -> Run:
        if orphan := self.runs.pop(key, None):
            self.size_bytes -= RUN_BYTES + len(orphan.digests)
        self.runs[key] = run
        self.size_bytes += RUN_BYTES + len(run.digests)
        return run


def _within(entries: Sequence[Entry], depth: int) -> list[Entry]:
    """What the entries offer to a prompt that shares only `depth` segments with them."""
    return [
        entry if entry.depth <= depth else Entry(depth, entry.until, entry.lifetime_s, False)
        for entry in entries
        if entry.depth <= depth or not entry.exact
    ]


def _merged(entries: list[Entry], new: list[Entry], now: float) -> list[Entry]:
    for entry in new:
        if not any(_covers(old, entry) for old in entries):
            entries = [old for old in entries if old.until > now and not _covers(entry, old)]
            entries.append(entry)
    return entries[-MAX_ENTRIES:]


def _covers(entry: Entry, other: Entry) -> bool:
    reaches = entry.depth == other.depth if entry.exact else entry.depth >= other.depth
    return reaches and entry.exact == other.exact and entry.until >= other.until
