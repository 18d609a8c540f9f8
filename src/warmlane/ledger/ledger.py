"""The gateway's side of the ledger: calls that only queue, and the threads that move rows on.

Rows go from the queue to the database. One thread writes them there, and may hang for seconds.
The other puts in the spool whatever the first has not committed in time.
"""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection, select

from warmlane.core.attempt import Attempt
from warmlane.core.errors import InputError
from warmlane.ledger import folder, receipts, retention, schema, snapshots
from warmlane.ledger.backend import OutageError
from warmlane.ledger.batch import Batch, row_of, write_batches
from warmlane.ledger.database import Database
from warmlane.ledger.queue import Queue
from warmlane.ledger.rollups import DAY
from warmlane.ledger.spool import Spool
from warmlane.ledger.trouble import Trouble

log = logging.getLogger(__name__)

GATHER_S, GRACE_S = 0.1, 0.05  # a row is on disk within GATHER_S + 2 * GRACE_S
PROBE_S = 1.0  # an idle or failing database is tried this often
PAUSE_S = 0.03  # in a long job, so that other processes get their turn
PRUNE_EVERY_S = 60.0
FLUSH_TIMEOUT_S = 10.0
TRANSACTION_ROWS = 2000
KEYS_PER_QUERY = 1000


class Ledger:
    """Opens a ledger, creating and migrating it as needed. Any thread may call any method."""

    def __init__(self, location: str | None = None, retention_days: float = 0) -> None:
        self._database = Database(location)
        backend = self._database.backend
        self.location, self.label = backend.location, backend.label
        self.shared, self.folder = backend.shared, backend.folder
        self.dropped = 0  # attempts and pins that will never be written
        self._retention_s, self._prune_at = retention_days * DAY, 0.0
        self._queue, self._spool = Queue(), Spool(self.folder / "spool.db")
        self._database_trouble = Trouble("rows wait on this machine", f"the ledger {self.label} works again")
        self._spool_trouble = Trouble("rows wait in memory", f"the spool {self._spool.path} works again")
        self._write_lock = threading.Lock()
        self._due, self._closed = threading.Event(), threading.Event()
        try:
            self._prepare()
        except OutageError as error:
            self._database_trouble.begin(error)
            self._secret = folder.cached_secret(self.folder / "secret")
        except BaseException:
            self._database.close()
            raise
        self._spool.count()
        self._writer = threading.Thread(target=self._keep_writing, name="ledger", daemon=True)
        self._spooler = threading.Thread(target=self._keep_spooling, name="ledger-spool", daemon=True)
        self._writer.start()
        self._spooler.start()

    @property
    def healthy(self) -> bool:
        """False while the database cannot be written."""
        return self._database_trouble.message is None

    @property
    def waiting(self) -> int:
        """Attempts and pins that are not yet in the database: this process's, and all in the spool."""
        return self._queue.rows + self._spool.rows

    def local_file(self, name: str) -> Path:
        """A path in `folder`, which this makes."""
        return folder.make_private(self.folder / name)

    def secret(self) -> bytes:
        """32 random bytes that were made with the ledger. Provisional until it is first reached."""
        return self._secret

    def append(self, attempt: Attempt) -> None:
        """Queue a row. A repeated (request_id, number) is ignored."""
        if not self._queue.add_attempt(row_of(attempt)):
            self._drop_newest()

    def pin(self, key: int, upstream: str, tenant: str | None, now: float) -> None:
        """Queue a note of where an object lives. Pin it again when it is used, or it lapses in 90 days."""
        if not self._queue.add_pin((key, upstream, tenant, now)):
            self._drop_newest()

    def find_pins(self, keys: Sequence[int]) -> dict[int, tuple[str, str | None]]:
        """The upstream and tenant of each key that has a pin. Blocks, or raises InputError."""
        # In the order that pins move, so that none slips past.
        found = self._queue.find_pins(keys)
        with suppress(InputError):
            found |= self._spool.find_pins([key for key in keys if key not in found])
        rest = [key for key in keys if key not in found]
        pins = schema.pins.c
        for start in range(0, len(rest), KEYS_PER_QUERY):
            wanted = pins.key.in_(rest[start : start + KEYS_PER_QUERY])
            with self.reading() as connection:
                rows = connection.execute(select(pins.key, pins.upstream, pins.tenant).where(wanted))
                found.update((key, (upstream, tenant)) for key, upstream, tenant in rows)
        return found

    def save(self, name: str, blob: bytes) -> None:
        """Queue a snapshot, in place of any other of that name. It is never spooled, to come back stale."""
        self._queue.add_snapshot(name, blob)
        self._due.set()

    def load(self, name: str) -> bytes | None:
        """The newest snapshot of that name. Blocks, or raises InputError."""
        if (blob := self._queue.snapshots().get(name)) is not None:
            return blob
        with self.reading() as connection:
            return snapshots.read(connection, name)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """For a quick look-up."""
        self._fail_fast()
        with self._database.reading() as connection:
            yield connection

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """For a write that cannot wait in the queue. Every row queued before it is on disk first."""
        self._fail_fast()
        self._queue.seal()
        with self._write_lock:
            self._fail_fast()
            due = set(self._queue.sealed())
            while not due.isdisjoint(self._queue.sealed()):
                self._deliver()
            with self._database.writing() as connection:
                yield connection

    def flush(self) -> None:
        """Block until all that waits is in the database. After TimeoutError it still waits."""
        self._queue.seal()
        deadline = time.monotonic() + FLUSH_TIMEOUT_S
        while not self._try_writing():
            if time.monotonic() > deadline:
                raise TimeoutError(f"cannot write to the ledger {self.label}")
            time.sleep(0 if self.healthy else GATHER_S)

    def close(self) -> None:
        """Stop. What the database does not take stays in the spool; failing that, log what was lost."""
        if self._closed.is_set():
            return
        self._closed.set()
        self._queue.close()
        self._queue.seal()
        self._due.set()
        self._spooler.join()
        self._writer.join(GRACE_S)
        self._spill()  # now, for whoever stops us may not wait for a database that hangs
        self._writer.join()
        deadline = time.monotonic() + FLUSH_TIMEOUT_S
        while (self._queue.rows or self.healthy) and time.monotonic() < deadline and not self._try_writing():
            self._spill()
            time.sleep(PAUSE_S)
        if lost := self._queue.rows:
            self.dropped += lost
            log.error("cannot write to the ledger %s or its spool: %d rows are lost", self.label, lost)
        if self._spool.rows:
            log.warning("%d rows wait in %s for the next start", self._spool.rows, self._spool.path)
        self._spool.close()
        self._database.close()

    def _prepare(self) -> None:
        self._database.prepare()
        with self._database.reading() as connection:
            self._secret = bytes(connection.execute(select(schema.secret)).scalar_one())
        if self.shared:
            folder.cache_secret(self.folder / "secret", self._secret)

    def _fail_fast(self) -> None:
        # A file that cannot be written can still be read, and answers at once either way.
        if self.shared and (message := self._database_trouble.message):
            raise OutageError(message)

    def _drop_newest(self) -> None:
        if not self.dropped:
            log.error("the ledger %s is closed or too far behind: new rows are lost", self.label)
        self.dropped += 1

    def _keep_spooling(self) -> None:
        while self._queue.filled.wait() and not self._closed.wait(GATHER_S):
            self._queue.seal()
            self._due.set()
            if not self._closed.wait(GRACE_S):
                self._spill()

    def _spill(self) -> None:
        try:
            for batch in self._queue.sealed():
                self._spool.add(batch)
                self._queue.remove([batch])
                self._spool_trouble.end()
        except Exception as error:  # whatever it is, the rows and the thread must outlive it
            self._spool_trouble.begin(error)

    def _keep_writing(self) -> None:
        while not self._closed.is_set():
            if self._try_writing(upkeep=True):
                self._due.wait(PROBE_S)
                self._due.clear()
            else:
                self._closed.wait(PAUSE_S if self.healthy else PROBE_S)
        self._try_writing()

    def _try_writing(self, *, upkeep: bool = False) -> bool:
        """One round. True if nothing is left to do."""
        with self._write_lock:
            try:
                if not self.healthy:
                    self._prepare()  # it may have been replaced or upgraded meanwhile
                more = self._deliver()
                if upkeep and time.monotonic() >= self._prune_at:
                    more |= self._prune()
            except Exception as error:  # whatever it is, the rows and the thread must outlive it
                self._database_trouble.begin(error)
                return False
            finally:
                self._spool.count()
            self._database_trouble.end()
            return not more

    def _deliver(self) -> bool:
        """One transaction. True if rows may be left."""
        queued, rows = list[Batch](), 0
        for batch in self._queue.sealed():
            if rows < TRANSACTION_ROWS:
                queued.append(batch)
                rows += len(batch)
        try:
            spooled = self._spool.oldest(TRANSACTION_ROWS)
        except InputError as error:
            spooled = {}
            self._spool_trouble.begin(error)
        batches = [*(each for each in spooled.values() if isinstance(each, Batch)), *queued]
        blobs = self._queue.snapshots()
        with self._database.writing() as connection:
            write_batches(connection, receipts.claim(connection, batches))
            for name, blob in blobs.items():
                snapshots.write(connection, name, blob)
            if not batches:  # only a write shows that writing works
                connection.exec_driver_sql("UPDATE upkeep SET probe = NOT probe")
        self._queue.remove(queued)
        self._queue.remove_snapshots(blobs)
        if spooled:
            self._spool.remove_through(max(spooled))
        if damaged := sum(each for each in spooled.values() if isinstance(each, int)):
            self.dropped += damaged
            log.error("%d rows in the spool %s are damaged, and lost", damaged, self._spool.path)
        return rows >= TRANSACTION_ROWS or sum(map(len, batches)) - rows + damaged >= TRANSACTION_ROWS

    def _prune(self) -> bool:
        with self._database.writing() as connection:
            more = retention.prune(connection, self._database.backend.now(connection), self._retention_s)
        self._prune_at = 0 if more else time.monotonic() + PRUNE_EVERY_S
        return more
