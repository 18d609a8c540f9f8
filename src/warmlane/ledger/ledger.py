"""The gateway's side of the ledger: calls that only queue, and the thread that writes."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from sqlalchemy import Connection, select

from warmlane.core.attempt import Attempt
from warmlane.ledger import database, schema
from warmlane.ledger.batch import Batch

log = logging.getLogger(__name__)

GATHER_S = 0.18  # leaves time to commit within 200 ms
RETRY_S = 1.0
FLUSH_TIMEOUT_S = 10.0
MAX_QUEUED = 100_000  # attempts, and as many pins
PIN_LIFETIME_S = 90 * 86400
PRUNE_EVERY_S = 86400
KEYS_PER_QUERY = 1000


class Ledger:
    """Opens a ledger, creating and migrating it as needed. Any thread may call any method."""

    def __init__(self, location: str | None = None, retention_days: float = 0) -> None:
        path = database.locate(location)
        self.location = self.label = str(path)
        self.shared = False
        self.folder = path.with_name(f"{path.name}-local")
        self.dropped = 0  # attempts and pins that will never be written
        self._engine = database.open_for_writing(path)
        # Items stay queued until they are committed, so a reader finds each in one place or the other.
        self._queue = Batch()
        self._queue_lock = threading.Lock()
        self._write_lock = threading.Lock()
        self._due = threading.Event()
        self._closed = threading.Event()
        self._failing = False
        self._pruned_at = 0.0
        self._thread = threading.Thread(target=self._run, name="ledger", daemon=True)
        self._thread.start()

    @property
    def healthy(self) -> bool:
        return not self._failing

    @property
    def waiting(self) -> int:
        return len(self._queue.attempts) + len(self._queue.pins)

    def local_file(self, name: str) -> Path:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        return self.folder / name

    def append(self, attempt: Attempt) -> None:
        """Queue a row; do not change it afterwards. A repeated (request_id, number) is ignored."""
        with self._queue_lock:
            if self._admit(len(self._queue.attempts)):
                self._queue.attempts.append(attempt)

    def pin(self, key: int, upstream: str, tenant: str | None, now: float) -> None:
        """Queue a note of where an object lives. Pin it again when it is used, or it lapses in 90 days."""
        with self._queue_lock:
            if key in self._queue.pins or self._admit(len(self._queue.pins)):
                self._queue.pins[key] = (upstream, tenant, now)
                self._wake()

    def save(self, name: str, blob: bytes) -> None:
        """Queue a snapshot, in place of any other of that name."""
        with self._queue_lock:
            self._queue.snapshots[name] = blob
            self._wake()

    def find_pins(self, keys: Sequence[int]) -> dict[int, tuple[str, str | None]]:
        """The upstream and tenant of each key that has a pin. Blocks."""
        with self._queue_lock:
            found = {key: pin[:2] for key in keys if (pin := self._queue.pins.get(key))}
        rest = [key for key in keys if key not in found]
        pins = schema.pins.c
        for start in range(0, len(rest), KEYS_PER_QUERY):
            wanted = pins.key.in_(rest[start : start + KEYS_PER_QUERY])
            with self._engine.connect() as connection:
                rows = connection.execute(select(pins.key, pins.upstream, pins.tenant).where(wanted))
                found.update((key, (upstream, tenant)) for key, upstream, tenant in rows)
        return found

    def load(self, name: str) -> bytes | None:
        """The newest snapshot of that name. Blocks."""
        with self._queue_lock:
            blob = self._queue.snapshots.get(name)
        if blob is None:
            snapshots = schema.snapshots.c
            with self._engine.connect() as connection:
                blob = connection.scalar(select(snapshots.data).where(snapshots.name == name))
        return blob

    def secret(self) -> bytes:
        """32 random bytes that were made with the ledger. Blocks."""
        with self._engine.connect() as connection:
            return bytes(connection.execute(select(schema.secret)).scalar_one())

    def transaction(self) -> AbstractContextManager[Connection]:
        """For a write that cannot wait in the queue."""
        return database.writing(self._engine)

    def flush(self) -> None:
        """Block until all that is queued is written. After TimeoutError it is still queued."""
        deadline = time.monotonic() + FLUSH_TIMEOUT_S
        while not self._write():
            if time.monotonic() > deadline:
                raise TimeoutError(f"cannot write to the ledger {self.location}")
            time.sleep(GATHER_S)

    def close(self) -> None:
        """Write all that is queued, and stop. If the database stays unwritable, log what was lost."""
        if self._closed.is_set():
            return
        with self._queue_lock:
            self._closed.set()
            self._due.set()
        self._thread.join()
        try:
            self.flush()
        except TimeoutError as error:
            lost = len(self._queue.attempts) + len(self._queue.pins)
            self.dropped += lost
            log.error("%s: %d rows are lost", error, lost)
        self._engine.dispose()

    def _admit(self, queued: int) -> bool:
        if queued < MAX_QUEUED and not self._closed.is_set():
            self._wake()
            return True
        if not self.dropped:
            log.error("the ledger %s is closed or too far behind: new rows are lost", self.location)
        self.dropped += 1
        return False

    def _wake(self) -> None:
        if not self._due.is_set():  # far cheaper than set()
            self._due.set()

    def _run(self) -> None:
        while self._due.wait() and not self._closed.wait(RETRY_S if self._failing else GATHER_S):
            self._write()
            with self._queue_lock:
                if not self._queue and not self._closed.is_set():
                    self._due.clear()

    def _write(self) -> bool:
        """Write the queue in one transaction, or leave it as it is and return False."""
        with self._write_lock:
            with self._queue_lock:
                batch = self._queue.copy()
            if not batch:
                return True
            try:
                with database.writing(self._engine) as connection:
                    batch.write(connection)
                    self._prune_pins(connection, batch)
            except Exception as error:  # whatever it is, the rows and the thread must outlive it
                if not self._failing:
                    cause = getattr(error, "orig", error)
                    log.warning(
                        "cannot write to the ledger %s (%s); rows wait in memory", self.location, cause
                    )
                self._failing = True
                return False
            if self._failing:
                log.warning("the ledger %s is being written again", self.location)
            self._failing = False
            with self._queue_lock:
                self._queue.remove(batch)
            return True

    def _prune_pins(self, connection: Connection, batch: Batch) -> None:
        now = min((used_at for _, _, used_at in batch.pins.values()), default=0.0)
        if self._pruned_at + PRUNE_EVERY_S < now < schema.Seconds.MAX:
            connection.execute(schema.pins.delete().where(schema.pins.c.used_at < now - PIN_LIFETIME_S))
            self._pruned_at = now
