"""Finds, checks and opens the database, of either kind."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from sqlalchemy import Connection, exc, inspect, text

from warmlane.core.errors import InputError
from warmlane.ledger import migrations
from warmlane.ledger.backend import Backend, OutageError
from warmlane.ledger.schema import metadata
from warmlane.ledger.sqlite import Sqlite

MIGRATION_TIMEOUT_S = 60.0
REPORT_TIMEOUT_S = 30.0
LOOKUP_TIMEOUT_S = 2.0
CHOICES = "give a file path, sqlite:///PATH or postgresql://USER@HOST/DATABASE"

Location = str | Path | None


def locate(location: Location) -> Backend:
    """What a path or URL names; by default, a file in the user's data folder."""
    data_folder = platformdirs.user_data_path("warmlane", appauthor=False)
    if not (name := str(location or "")):
        return Sqlite(data_folder / "ledger.db")
    if name.startswith(("postgresql://", "postgres://")):
        try:
            from warmlane.ledger.postgres import Postgres
        except ImportError:
            raise InputError("a PostgreSQL ledger needs psycopg; install warmlane[postgres]") from None
        return Postgres(name, data_folder)
    if name.startswith("sqlite:///") and "?" not in name:
        name = name.removeprefix("sqlite:///")
    elif may_hold_password(name) or re.match(r"[\w.-]+:\d+(/|$)", name):  # HOST:PORT, with no scheme
        raise InputError(f"that URL or connection string cannot be a ledger; {CHOICES}")
    if name in ("", ":memory:"):
        raise InputError(f"a ledger cannot be kept in memory; {CHOICES}")
    if name.endswith(os.sep):
        raise InputError(f"the ledger {name} is a folder; name a file in it")
    return Sqlite(Path(os.path.expanduser(name)).absolute())


def may_hold_password(path: str) -> bool:
    """Whether this is a URL or connection string, perhaps mistyped, which no message may quote."""
    return bool(re.search(r"://|^\s*postgres\w*:|:[^/]*@|password\s*=", path, re.IGNORECASE))


@contextmanager
def reading(
    location: Location, *, must_exist: bool = False, patience_s: float = REPORT_TIMEOUT_S
) -> Iterator[Connection | None]:
    """A connection that sees one moment and changes nothing, or None if there is no ledger yet."""
    backend = locate(location)
    with _explained(backend):
        if not backend.exists():
            if must_exist:
                raise InputError(
                    f"there is no ledger at {backend.label}; give the path that `warmlane serve` uses"
                )
            yield None
            return
        engine = backend.engine(read_only=True)
        try:
            with engine.connect() as connection:
                backend.begin_reading(connection, patience_s)
                revision = _revision(connection, backend.label)
                if revision in migrations.REVISIONS[:-1]:
                    raise InputError(
                        f"the ledger {backend.label} is from an older release; "
                        "`warmlane serve` will upgrade it"
                    )
                yield connection if revision else None
        finally:
            engine.dispose()


class Database:
    """A writer's connections. Whatever goes wrong is an InputError that is safe to show."""

    def __init__(self, location: Location) -> None:
        self.backend = locate(location)
        with _explained(self.backend):
            self.backend.create()
            self.engine = self.backend.engine(read_only=False)

    def prepare(self) -> None:
        """Migrate as needed. A database that is not a ledger is left untouched."""
        with self.reading() as connection:
            revision = _revision(connection, self.backend.label)
        with _explained(self.backend), self.engine.connect() as connection:
            self.backend.set_up(connection)
        if revision != migrations.REVISIONS[-1]:
            with self.writing(MIGRATION_TIMEOUT_S) as connection:
                migrations.upgrade(connection)  # does nothing if another process had its turn first
        # A missing column is better found now than by every write.
        with self.reading() as connection:
            for table in metadata.tables.values():
                connection.execute(table.select().limit(0)).close()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with _explained(self.backend), self.engine.connect() as connection:
            self.backend.begin_reading(connection, LOOKUP_TIMEOUT_S)
            yield connection

    @contextmanager
    def writing(self, patience_s: float | None = None) -> Iterator[Connection]:
        """A transaction during which nobody else writes."""
        with _explained(self.backend), self.engine.begin() as connection:
            self.backend.begin_writing(connection, patience_s)
            yield connection

    def close(self) -> None:
        self.engine.dispose()


def _revision(connection: Connection, label: str) -> str | None:
    """The last migration applied, or None for an empty database."""
    tables = inspect(connection).get_table_names(connection.dialect.default_schema_name)
    if not tables:
        return None
    if migrations.VERSION_TABLE not in tables:
        raise InputError(f"{label} is another program's database, not a Warmlane ledger; choose another")
    revision: str | None = connection.scalar(text(f"SELECT version_num FROM {migrations.VERSION_TABLE}"))
    if revision not in migrations.REVISIONS:
        raise InputError(f"the ledger {label} is from a newer release; upgrade Warmlane or choose another")
    return revision


@contextmanager
def _explained(backend: Backend) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot use {backend.label} as the ledger: {error.strerror}") from None
    except exc.TimeoutError:
        raise OutageError(f"cannot use {backend.label} as the ledger: every connection is busy") from None
    except exc.DBAPIError as error:
        cause = str(error.orig).partition("\n")[0]  # further lines may quote rows
        kind = OutageError if backend.is_outage(error) else InputError
        raise kind(f"cannot use {backend.label} as the ledger: {cause}") from None
