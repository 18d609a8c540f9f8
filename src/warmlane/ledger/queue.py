"""Rows that are still only in memory."""

import os
import threading
from collections.abc import Iterable, Sequence
from itertools import count

from warmlane.ledger.batch import Batch, PinRow
from warmlane.ledger.rows import Row

MAX_ROWS = 100_000
BATCH_ROWS = 1000


class Queue:
    """Rows are gathered, then sealed in batches. They stay until they are somewhere safer."""

    def __init__(self) -> None:
        self.rows = 0
        self.filled = threading.Event()  # set while it holds anything, and for good once it is closed
        self._writer, self._numbers = os.urandom(12).hex(), count(1)
        self._attempts: list[Row] = []
        self._pins: list[PinRow] = []
        self._sealed: list[Batch] = []
        self._newest_pins: dict[int, PinRow] = {}
        self._snapshots: dict[str, bytes] = {}
        self._closed = False
        self._lock = threading.Lock()

    def add_attempt(self, row: Row) -> bool:
        with self._lock:
            if admitted := self._admit():
                self._attempts.append(row)
        return admitted

    def add_pin(self, pin: PinRow) -> bool:
        with self._lock:
            if admitted := self._admit():
                self._pins.append(pin)
                self._newest_pins[pin[0]] = pin
        return admitted

    def find_pins(self, keys: Iterable[int]) -> dict[int, tuple[str, str | None]]:
        with self._lock:
            return {key: pin[1:3] for key in keys if (pin := self._newest_pins.get(key))}

    def add_snapshot(self, name: str, blob: bytes) -> None:
        with self._lock:
            self._snapshots[name] = blob

    def snapshots(self) -> dict[str, bytes]:
        with self._lock:
            return self._snapshots.copy()

    def remove_snapshots(self, written: dict[str, bytes]) -> None:
        """Keeps any that has been replaced since."""
        with self._lock:
            self._snapshots = dict(self._snapshots.items() - written.items())

    def seal(self) -> None:
        with self._lock:
            for start in range(0, max(len(self._attempts), len(self._pins)), BATCH_ROWS):
                part = slice(start, start + BATCH_ROWS)
                self._sealed.append(
                    Batch(self._writer, next(self._numbers), self._attempts[part], self._pins[part])
                )
            self._attempts, self._pins = [], []

    def sealed(self) -> list[Batch]:
        """Oldest first."""
        with self._lock:
            return self._sealed.copy()

    def remove(self, batches: Sequence[Batch]) -> None:
        with self._lock:
            for batch in filter(self._sealed.__contains__, batches):
                self._sealed.remove(batch)
                self.rows -= len(batch)
                for pin in batch.pins:
                    if self._newest_pins.get(pin[0]) is pin:
                        del self._newest_pins[pin[0]]
            if not self.rows and not self._closed:
                self.filled.clear()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self.filled.set()

    def _admit(self) -> bool:
        if self.rows >= MAX_ROWS or self._closed:
            return False
        if not self.rows:
            self.filled.set()
        self.rows += 1
        return True
