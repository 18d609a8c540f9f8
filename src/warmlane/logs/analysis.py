"""Reads files into rows: each request once, in order of time, with the cause of its miss."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import count
from pathlib import Path

from warmlane.core.attempt import Attempt
from warmlane.core.errors import InputError
from warmlane.ledger import Selection
from warmlane.logs import bodies
from warmlane.logs.call import Call
from warmlane.logs.files import DAMAGE, opened
from warmlane.logs.hosts import Hosts
from warmlane.logs.recognise import recognise
from warmlane.logs.rows import Row, Rows, explained, key_of
from warmlane.logs.skipped import Skipped
from warmlane.logs.workers import explained_ahead

HELD_BYTES = 48 * 2**20  # of bodies, which wait in memory to be put in order


class Analysis:
    def __init__(
        self, write: Callable[[Attempt], None], hosts: Hosts, selection: Selection, skipped: Skipped
    ) -> None:
        self._write, self._hosts, self._selection, self.skipped = write, hosts, selection, skipped
        self.files = Counter[str]()  # by reader
        self.requests = Counter[tuple[str, str]]()  # by reader, and by what their explanations rest on
        self.counted: set[int] = set()  # hashes of ids, selected or not
        self._pooled: dict[str, dict[str, Call]] = defaultdict(dict)
        self._held: list[tuple[float, int, str, Call]] = []
        self._held_bytes, self._arrivals, self._with_bodies = 0, count(), Rows(hosts)

    def read(self, files: list[Path], advance: Callable[[int], None]) -> None:
        """`advance` hears of the bytes that have been read."""
        for path, ready in zip(files, explained_ahead(files, self._hosts), strict=True):
            if ready is None:
                self._read(path, advance)
            else:
                self._record_new(ready.source, ready.rows)
                self.files[ready.source] += 1
                self.skipped.add_all(ready.skipped)
                advance(path.stat().st_size)

    def _read(self, path: Path, advance: Callable[[int], None]) -> None:
        try:
            if bodies.is_companion(path):
                return
            with opened(path, advance) as stream:
                if found := recognise(path, stream, self.skipped):
                    reader, log = found
                    if reader.whole_threads:
                        self._record_new(reader.name, explained(reader.read(log), self._hosts))
                    else:
                        self._pool(reader.name, reader.read(log))
                    self.files[reader.name] += 1
        except (InputError, *DAMAGE) as error:
            self.skipped.add(path, None, getattr(error, "strerror", None) or error)

    def finish(self) -> None:
        self._release(0)
        for source, calls in self._pooled.items():
            self._record_new(source, explained(calls.values(), self._hosts))

    def _pool(self, source: str, calls: Iterable[Call]) -> None:
        """These logs spread a conversation over files, and write a request when it ends or newest first."""
        for call in calls:
            if call.request is None:
                self._pooled[source][call.id] = call
            elif self._is_new(key_of(call)):
                heapq.heappush(self._held, (call.at, next(self._arrivals), source, call))
                self._held_bytes += len(call.request.document.body)
                self._release(HELD_BYTES)

    def _release(self, keep_bytes: int) -> None:
        while self._held_bytes > keep_bytes:
            *_, source, call = heapq.heappop(self._held)
            assert call.request
            self._held_bytes -= len(call.request.document.body)
            if row := self._with_bodies.of(call):
                self._record(source, *row[1:])

    def _record_new(self, source: str, rows: Iterable[Row]) -> None:
        """A request that is replayed or filtered out has still been the ancestor of those after it."""
        for key, attempt, basis in rows:
            if self._is_new(key):
                self._record(source, attempt, basis)

    def _is_new(self, key: int) -> bool:
        before = len(self.counted)
        self.counted.add(key)
        return len(self.counted) > before

    def _record(self, source: str, attempt: Attempt, basis: str) -> None:
        if _selected(attempt, self._selection):
            self.requests[source, basis] += 1
            self._write(attempt)


def _selected(attempt: Attempt, selection: Selection) -> bool:
    return (
        (selection.since is None or selection.since <= attempt.started_at)
        and (selection.until is None or attempt.started_at < selection.until)
        and selection.tenant in (None, attempt.tenant)
        and selection.model in (None, attempt.model)
        and selection.upstream in (None, attempt.upstream)
    )
