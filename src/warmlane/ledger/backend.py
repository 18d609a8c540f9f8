"""What the ledger needs of a kind of database."""

from pathlib import Path
from typing import Protocol

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from warmlane.core.errors import InputError


class OutageError(InputError):
    """The database does not answer, and may later with nothing changed on our side."""


class Backend(Protocol):
    location: str  # reopens it, and may hold a password
    label: str  # safe to show
    shared: bool  # between machines
    folder: Path  # for what stays on this machine

    def exists(self) -> bool: ...

    def create(self) -> None: ...

    def engine(self, *, read_only: bool) -> Engine: ...

    def set_up(self, connection: Connection) -> None:
        """Whatever a ledger needs besides its tables."""

    def begin_reading(self, connection: Connection, patience_s: float) -> None:
        """Start a transaction that sees one moment, and holds up no writer."""

    def begin_writing(self, connection: Connection, patience_s: float | None) -> None:
        """Start a transaction during which nobody else writes."""

    def now(self, connection: Connection) -> float:
        """By the one clock that all of its writers share."""

    def is_outage(self, error: DBAPIError) -> bool: ...
