"""Finds, checks and opens the database. What is peculiar to SQLite lives here."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
from sqlalchemy import Connection, Engine, QueuePool, create_engine, inspect, text
from sqlalchemy.exc import DBAPIError, OperationalError

from warmlane.core.errors import InputError
from warmlane.ledger import migrations
from warmlane.ledger.schema import metadata

BUSY_TIMEOUT_S = 1.0
OPEN_TIMEOUT_S = 30.0  # another process may be migrating


def locate(location: str | None) -> Path:
    """The file that a path or URL names; by default, one in the user's data folder."""
    if not location:
        return platformdirs.user_data_path("warmlane", appauthor=False) / "ledger.db"
    scheme, is_url, rest = location.partition("://")
    if is_url:
        if scheme != "sqlite" or not rest.startswith("/") or "?" in rest:
            # The rest of a URL may hold a password.
            raise InputError(f"this {scheme}:// URL cannot be a ledger; give a file path or sqlite:///PATH")
        location = rest[1:]
    if location in ("", ":memory:"):
        raise InputError("a ledger cannot be kept in memory; give a file path")
    if location.endswith(os.sep):
        raise InputError(f"the ledger {location} is a folder; name a file in it")
    return Path(os.path.expanduser(location)).absolute()


def open_for_writing(path: Path) -> Engine:
    """Create and migrate the ledger as needed. A file that is not a ledger is left untouched."""
    engine = _engine(path, "mode=rw", "synchronous = NORMAL")
    try:
        with _explained(path):
            _create(path)
            _prepare_patiently(engine, path)
    except BaseException:
        engine.dispose()
        raise
    return engine


@contextmanager
def reading(path: Path) -> Iterator[Connection | None]:
    """A connection that changes nothing and holds up no writer, or None if there is no ledger yet."""
    with _explained(path):
        if not _exists(path):
            yield None
            return
        # With mode=ro, SQLite would leave -wal and -shm files behind. Where it cannot make them and
        # there are none, nobody is writing.
        archived = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
        engine = _engine(path, "immutable=1" if archived else "mode=rw", "query_only = ON")
        try:
            with engine.connect() as connection:
                revision = _revision(connection, path)
                if revision in migrations.REVISIONS[:-1]:
                    raise InputError(
                        f"the ledger {path} is from an older release; `warmlane serve` will upgrade it"
                    )
                yield connection if revision else None
        finally:
            engine.dispose()


@contextmanager
def writing(engine: Engine) -> Iterator[Connection]:
    """A transaction during which nobody else writes."""
    with engine.begin() as connection:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        yield connection


def _engine(path: Path, mode: str, pragma: str) -> Engine:
    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{path.as_uri()}?{mode}",
            uri=True,
            timeout=BUSY_TIMEOUT_S,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.execute(f"PRAGMA {pragma}")
        return connection

    # Last in, first out keeps reusing the connection whose pages and statements are cached.
    return create_engine(
        "sqlite://", creator=connect, poolclass=QueuePool, pool_use_lifo=True, hide_parameters=True
    )


def _exists(path: Path) -> bool:
    if not path.exists():
        return False
    if path.is_dir():
        raise InputError(f"the ledger {path} is a folder; name a file in it")
    if not path.is_file():
        raise InputError(f"the ledger {path} is not a regular file; choose another path")
    return True


def _create(path: Path) -> None:
    if not _exists(path):
        with suppress(FileExistsError):
            path.parent.mkdir(mode=0o700, parents=True)
        with suppress(FileExistsError):
            path.resolve().touch(mode=0o600, exist_ok=False)
    if not os.access(path, os.W_OK):
        raise InputError(f"the ledger {path} is not writable; change its permissions or choose another path")


def _prepare_patiently(engine: Engine, path: Path) -> None:
    # SQLite does not wait for the lock that a change of journal mode takes.
    deadline = time.monotonic() + OPEN_TIMEOUT_S
    while True:
        try:
            return _prepare(engine, path)
        except OperationalError as error:
            if "locked" not in str(error.orig) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _prepare(engine: Engine, path: Path) -> None:
    with engine.connect() as connection:
        revision = _revision(connection, path)
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    if revision != migrations.REVISIONS[-1]:
        with writing(engine) as connection:
            migrations.upgrade(connection)  # does nothing if another process got the lock first
    # A missing column is better found now than by every write.
    with engine.connect() as connection:
        for table in metadata.tables.values():
            connection.execute(table.select().limit(0)).close()


def _revision(connection: Connection, path: Path) -> str | None:
    """The last migration applied, or None for an empty database."""
    tables = inspect(connection).get_table_names()
    if not tables:
        return None
    if migrations.VERSION_TABLE not in tables:
        raise InputError(f"{path} is another program's database, not a Warmlane ledger; choose another path")
    revision: str | None = connection.scalar(text(f"SELECT version_num FROM {migrations.VERSION_TABLE}"))
    if revision not in migrations.REVISIONS:
        raise InputError(
            f"the ledger {path} is from a newer release; upgrade Warmlane or choose another path"
        )
    return revision


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, DBAPIError) as error:
        cause = error.strerror if isinstance(error, OSError) else error.orig
        raise InputError(f"cannot use {path} as the ledger: {cause}; fix it or choose another path") from None
