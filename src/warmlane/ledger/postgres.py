"""A ledger in PostgreSQL, which several gateways may write at once."""

import hashlib
import re
import time
from pathlib import Path
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, Engine, create_engine, text
from sqlalchemy.exc import DBAPIError, ProgrammingError

from warmlane.core.errors import InputError

T = TypeVar("T")

TIMEOUT_S = 3.0
WRITERS_LOCK = int.from_bytes(b"warmlane")
DEFAULTS: dict[str, Any] = {
    "application_name": "warmlane",
    "connect_timeout": 2,
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}
# libpq gives no SQLSTATE for a connection that failed, so only its words tell these from an outage.
REFUSALS = re.compile(
    r"password|authentication|does not exist|pg_hba\.conf|permission denied for|not permitted to log in"
    r"|certificate|SSL was required|invalid .*value|unrecognized configuration"
)


class Postgres:
    shared = True

    def __init__(self, url: str, data_folder: Path) -> None:
        self.location, self._settings = url, _parse(url)
        user, host, port, name = (self._settings.get(key, "") for key in ("user", "host", "port", "dbname"))
        self.label = f"postgresql://{user and f'{user}@'}{host}{port and f':{port}'}/{name}"
        # A new password must find the old spool. The options may choose a schema.
        identity = [self.label, *(self._settings.get(key, "") for key in ("hostaddr", "service", "options"))]
        digest = hashlib.sha256(" ".join(identity).encode()).hexdigest()
        self.folder = data_folder / f"postgresql-{digest[:16]}"

    def exists(self) -> bool:
        return True

    def create(self) -> None:
        """That is for the server's administrator."""

    def engine(self, *, read_only: bool) -> Engine:
        def connect() -> _Connection:
            settings: dict[str, Any] = DEFAULTS | self._settings | {"client_encoding": "UTF8"}
            # A prepared statement's general plan would scan a table where its values need one index page.
            return _Connection.connect(**settings, prepare_threshold=None)

        return create_engine(
            "postgresql+psycopg://",
            creator=connect,
            pool_use_lifo=True,
            pool_timeout=TIMEOUT_S,
            hide_parameters=True,
            use_native_hstore=False,
        )

    def set_up(self, connection: Connection) -> None:
        if (encoding := connection.scalar(text("SHOW server_encoding"))) not in ("UTF8", "SQL_ASCII"):
            raise InputError(f"{self.label} is encoded in {encoding}; create it with ENCODING 'UTF8'")

    def begin_reading(self, connection: Connection, patience_s: float) -> None:
        _begin(connection, "REPEATABLE READ READ ONLY", patience_s)

    def begin_writing(self, connection: Connection, patience_s: float | None) -> None:
        # All writers add to the same few rollup rows, so taking turns costs little, and cannot deadlock.
        # The server ends the turn of a gateway that froze or vanished.
        patience_s = patience_s or TIMEOUT_S
        turn = (
            f"SET LOCAL idle_in_transaction_session_timeout = {patience_s * 1000:.0f};"
            f"SELECT pg_advisory_xact_lock({WRITERS_LOCK})"
        )
        _begin(connection, "READ COMMITTED", patience_s, turn)

    def now(self, connection: Connection) -> float:
        return float(connection.execute(text("SELECT extract(epoch FROM clock_timestamp())")).scalar_one())

    def is_outage(self, error: DBAPIError) -> bool:
        return not (isinstance(error, ProgrammingError) or REFUSALS.search(str(error.orig)))


class _Connection(psycopg.Connection[Any]):
    """Gives up on a silent server. A frozen one runs no timeout, while its kernel keeps TCP happy."""

    patience_s = TIMEOUT_S

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._watched(gen), *args, **kwargs)

    def commit(self) -> None:
        super().commit()
        self.patience_s = TIMEOUT_S

    def rollback(self) -> None:
        self.patience_s = TIMEOUT_S
        super().rollback()

    def _watched(self, steps: PQGen[T]) -> PQGen[T]:
        try:
            wanted, heard_at = next(steps), time.monotonic()
            # The extra half second lets a live server's own timeout speak first.
            while (ready := (yield wanted)) or time.monotonic() - heard_at < self.patience_s + 0.5:
                wanted = steps.send(ready)
                heard_at = time.monotonic() if ready else heard_at
        except StopIteration as end:
            result: T = end.value
            return result
        self.pgconn.finish()
        raise psycopg.OperationalError(f"the server did not answer within {self.patience_s:g} s")


def _begin(connection: Connection, isolation: str, patience_s: float, more: str = "") -> None:
    driver: Any = connection.connection.driver_connection
    driver.patience_s = patience_s
    # Settings local to the transaction also work through a pooler. JIT takes longer than our queries.
    connection.exec_driver_sql(
        f"SET TRANSACTION ISOLATION LEVEL {isolation}; SET LOCAL jit = off;"
        f"SET LOCAL statement_timeout = {patience_s * 1000:.0f}; {more}"
    )


def _parse(url: str) -> dict[str, Any]:
    """No error quotes the URL. With a bare @ or / in it, libpq would take a password for a host or name."""
    after_password = re.sub(r"^\w+://([^@/]*@)?", "", url)
    try:
        settings = conninfo_to_dict(url)
    except (psycopg.Error, ValueError):
        settings = None
    if (
        settings is None
        or "@" in re.sub(r"[?&](user|password)=[^&]*", "", after_password)
        or not re.fullmatch(r"[\d,]*", str(settings.get("port", "")))
    ):
        raise InputError(
            "the ledger's URL is malformed; write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "check its options' names, and percent-encode any @ / ? & or % in the password"
        )
    return settings
