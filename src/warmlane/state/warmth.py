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
RUN_BYTES = 1000  # a run's own size, beside its digests
MAX_BETS = 12
MAX_ENTRIES = 8  # for one target in one run


class Run(Struct, array_like=True, gc=False):
    digests: bytes
    held: dict[str, list[Entry]]  # the target that used it last comes last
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

    def match(self, scope: int, prompt: Prompt) -> Match:
        path = self._walk(scope, prompt.digests)
        if not path:
            return Match()
        _, run, start, depth = path[-1]
        extends = depth == start + len(run.digests) // DIGEST_BYTES
        # A client may rewrite its last turn. But where prompts fork again and again, they share examples.
        turned = depth > prompt.opening or prompt.format == "completions"  # whose turns we cannot see
        return Match(
            depth=depth,
            extends=extends,
            continues=extends or depth == prompt.depth or (turned and depth not in run.forks),
            home=run.home,
            last_at=run.last_at,
            hint=run.hint,
            turn=run.turn,
            won=[bet for _, run, _, end in path for bet in run.bets if bet.depth <= end and not bet.won],
            along=[(run.held, end) for _, run, _, end in path],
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
            for entry in entries:
                if entry.depth > depth and not entry.exact:
                    entry = replace(entry, depth=depth)
                if start < entry.depth <= depth:
                    run.held[target] = _merged(run.held.pop(target, ()), entry, now)
            self.runs.move_to_end(key)

    def _walk(self, scope: int, digests: bytes) -> Path:
        path: Path = []
        depth, last = 0, len(digests) // DIGEST_BYTES
        while depth < last:
            offset = depth * DIGEST_BYTES
            key = xxh3_64_intdigest(digests[: offset + DIGEST_BYTES], scope)
            run = self.runs.get(key)
            if run is None or not (shared := shared_depth(run.digests, digests, offset)):
                break
            path.append((key, run, depth, depth := depth + shared))
        return path

    def _extend(self, scope: int, digests: bytes, run: Run, start: int, depth: int) -> None:
        """The newest prompt keeps the run, and an older tail moves out. That keeps paths short."""
        offset = depth * DIGEST_BYTES
        if tail := run.digests[offset - start * DIGEST_BYTES :]:
            moved: dict[str, list[Entry]] = {}
            for name, entries in run.held.items():
                for entry in entries:
                    if entry.depth > depth:
                        moved.setdefault(name, []).append(entry)
            for name in moved:
                kept = [
                    e if e.depth <= depth else replace(e, depth=depth)
                    for e in run.held[name]
                    if e.depth <= depth or not e.exact
                ]
                run.held[name] = kept
            forks = tuple(fork for fork in run.forks if fork > depth)
            bets = [bet for bet in run.bets if bet.depth > depth]
            key = xxh3_64_intdigest(digests[:offset] + tail[:DIGEST_BYTES], scope)
            self._add(key, replace(run, digests=tail, held=moved, forks=forks, bets=bets))
            run.bets = [bet for bet in run.bets if bet.depth <= depth]
            run.forks = (*[fork for fork in run.forks if fork < depth][:3], depth)
        self.size_bytes += len(digests) - offset - len(tail)
        run.digests = digests[start * DIGEST_BYTES :]

    def _add(self, key: int, run: Run) -> Run:
        if orphan := self.runs.pop(key, None):
            self.size_bytes -= RUN_BYTES + len(orphan.digests)
        self.runs[key] = run
        self.size_bytes += RUN_BYTES + len(run.digests)
        return run


def _merged(entries: Sequence[Entry], new: Entry, now: float) -> list[Entry]:
    """Less those that have lapsed, and those that the new one makes needless."""
    kept = []
    for old in entries:
        covered = old.depth == new.depth if new.exact else old.depth <= new.depth
        if old.until > now and not (covered and old.exact == new.exact and old.until <= new.until):
            kept.append(old)
    if len(kept) >= MAX_ENTRIES:
        del kept[1]  # the first is likely the system prompt's
    kept.append(new)
    return kept
