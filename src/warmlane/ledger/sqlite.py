"""A ledger in a SQLite file."""

import os
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection, Engine, QueuePool, create_engine
from sqlalchemy.exc import DBAPIError, OperationalError

from warmlane.core.errors import InputError

BUSY_TIMEOUT_S = 1.0
SET_UP_TIMEOUT_S = 30.0


class Sqlite:
    shared = False

    def __init__(self, path: Path) -> None:
        self.location = self.label = str(path)
        self.folder = Path(f"{path}-local")
        self._path = path

    def exists(self) -> bool:
        if not self._path.exists():
            return False
        if self._path.is_dir():
            raise InputError(f"the ledger {self.label} is a folder; name a file in it")
        if not self._path.is_file():
            raise InputError(f"the ledger {self.label} is not a regular file; choose another path")
        return True

    def create(self) -> None:
        if not self.exists():
            with suppress(FileExistsError):
                self._path.parent.mkdir(mode=0o700, parents=True)
            with suppress(FileExistsError):
                self._path.resolve().touch(mode=0o600, exist_ok=False)
        if not os.access(self._path, os.W_OK):
            raise InputError(
                f"the ledger {self.label} is not writable; change its permissions or choose another path"
            )

    def engine(self, *, read_only: bool) -> Engine:
        # With mode=ro, SQLite would leave -wal and -shm files behind. Where it cannot make them and
        # there are none, nobody is writing.
        archived = not os.access(self._path.parent, os.W_OK) and not Path(f"{self._path}-wal").exists()

        def connect() -> sqlite3.Connection:
            connection = sqlite3.connect(
                f"{self._path.as_uri()}?{'immutable=1' if read_only and archived else 'mode=rw'}",
                uri=True,
                timeout=BUSY_TIMEOUT_S,
                isolation_level=None,
                check_same_thread=False,
            )
            connection.execute("PRAGMA query_only = ON" if read_only else "PRAGMA synchronous = NORMAL")
            return connection

        # Last in, first out keeps reusing the connection whose pages and statements are cached.
        return create_engine(
            "sqlite://", creator=connect, poolclass=QueuePool, pool_use_lifo=True, hide_parameters=True
        )

    def set_up(self, connection: Connection) -> None:
        _when_unlocked(connection, "PRAGMA journal_mode = WAL", SET_UP_TIMEOUT_S)

    def begin_reading(self, connection: Connection, patience_s: float) -> None:
        connection.exec_driver_sql("BEGIN")

    def begin_writing(self, connection: Connection, patience_s: float | None) -> None:
        _when_unlocked(connection, "BEGIN IMMEDIATE", patience_s or 0)

    def now(self, connection: Connection) -> float:
        return time.time()

    def is_outage(self, error: DBAPIError) -> bool:
        return False


def _when_unlocked(connection: Connection, statement: str, patience_s: float) -> None:
    # SQLite does not wait at all for the lock that a change of journal mode takes.
    deadline = time.monotonic() + patience_s
    while True:
        try:
            return connection.exec_driver_sql(statement).close()
        except OperationalError as error:
            if "locked" not in str(error.orig) or time.monotonic() >= deadline:
                raise
            time.sleep(0.02)
