"""Batches that wait on the local disk. It is a SQLite file, so processes can share it or die writing it."""

import sqlite3
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import json, msgpack

from warmlane.core.errors import InputError
from warmlane.ledger.batch import Batch
from warmlane.ledger.folder import make_private

MAX_BYTES = 256 * 2**20
BUSY_TIMEOUT_S = 0.5
TABLES = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA journal_size_limit = 4000000;
CREATE TABLE IF NOT EXISTS batches (id INTEGER PRIMARY KEY AUTOINCREMENT, size INTEGER, data BLOB);
CREATE INDEX IF NOT EXISTS batches_size ON batches (size);
CREATE TABLE IF NOT EXISTS pins (key INTEGER PRIMARY KEY, upstream TEXT, tenant TEXT, batch INTEGER);
CREATE INDEX IF NOT EXISTS pins_batch ON pins (batch);
"""


class Spool:
    """Whoever reads a batch may deliver it: receipts make it count once. Failures are InputErrors."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows = 0  # of all processes, when last counted
        self._delivered_id = 0  # on a full disk, even deleting can fail
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def add(self, batch: Batch) -> None:
        batch = batch.storable()
        data = zlib.compress(msgpack.encode(batch), 1)
        with self._opened() as spool:
            (used,) = spool.execute(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            ).fetchone()
            if used + len(data) > MAX_BYTES:
                raise sqlite3.OperationalError(f"it has reached its limit of {MAX_BYTES:,} bytes")
            added = spool.execute("INSERT INTO batches (size, data) VALUES (?, ?)", (len(batch), data))
            pins = ((*pin[:3], added.lastrowid) for pin in batch.pins)
            spool.executemany("REPLACE INTO pins VALUES (?, ?, ?, ?)", pins)
            spool.commit()
            self.rows += len(batch)

    def oldest(self, rows: int) -> dict[int, Batch | int]:
        """Batches by id, with about so many rows in all. In place of a damaged one, its number of rows."""
        found: dict[int, Batch | int] = {}
        if self._exists():
            with self._opened() as spool:
                query = "SELECT id, size, data FROM batches WHERE id > ? ORDER BY id"
                for batch_id, size, data in (cursor := spool.execute(query, (self._delivered_id,))):
                    try:
                        found[batch_id] = Batch.decode(zlib.decompress(data))
                    except (zlib.error, ValueError):
                        found[batch_id] = size
                    if (rows := rows - size) <= 0:
                        break
                cursor.close()
        return found

    def remove_through(self, batch_id: int) -> None:
        self._delivered_id = batch_id
        with suppress(InputError), self._opened() as spool:
            spool.execute("DELETE FROM batches WHERE id <= ?", (batch_id,))
            spool.execute("DELETE FROM pins WHERE batch <= ?", (batch_id,))
            spool.commit()
            self._delivered_id = 0

    def count(self) -> None:
        if self._exists():
            with suppress(InputError), self._opened() as spool:
                query = "SELECT coalesce(sum(size), 0) FROM batches INDEXED BY batches_size WHERE id > ?"
                (self.rows,) = spool.execute(query, (self._delivered_id,)).fetchone()

    def find_pins(self, keys: Sequence[int]) -> dict[int, tuple[str, str | None]]:
        if not (keys and self._exists()):
            return {}
        with self._opened() as spool:
            query = "SELECT key, upstream, tenant FROM pins WHERE key IN (SELECT value FROM json_each(?))"
            rows = spool.execute(query, (json.encode(keys).decode(),))
            return {key: (upstream, tenant) for key, upstream, tenant in rows}

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _exists(self) -> bool:
        with suppress(OSError):
            return bool(self._connection or self.path.stat().st_size)
        return False

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                self._connection = self._connection or self._connect()
                with self._connection:  # which rolls back on an error
                    yield self._connection
            except (OSError, sqlite3.Error) as error:
                raise InputError(f"cannot use the spool {self.path}: {error}") from None

    def _connect(self) -> sqlite3.Connection:
        with suppress(FileExistsError):
            make_private(self.path).touch(mode=0o600, exist_ok=False)
        connection = sqlite3.connect(self.path, BUSY_TIMEOUT_S, check_same_thread=False)
        try:
            connection.executescript(TABLES)
        except sqlite3.Error:
            connection.close()
            raise
        return connection
