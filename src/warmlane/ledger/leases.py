"""Leases are written at once, not queued: one that is lost is a bill that nobody stops."""

from pathlib import Path

import msgspec
from sqlalchemy import ColumnElement, Connection, or_

from warmlane.core.lease import Lease
from warmlane.ledger import database
from warmlane.ledger.ledger import Ledger
from warmlane.ledger.rows import Inserter
from warmlane.ledger.schema import leases

_FIELDS = Lease.__struct_fields__
_upsert = Inserter(leases, _FIELDS, f"(id) DO UPDATE SET {', '.join(f'{n} = excluded.{n}' for n in _FIELDS)}")


def save_lease(ledger: Ledger, lease: Lease) -> None:
    """Blocks until the lease, and every row queued before it, is on disk."""
    ledger.flush()
    with ledger.transaction() as connection:
        _upsert.insert(connection, [msgspec.structs.astuple(lease)])


def read_leases(location: str, ended_since: float) -> list[Lease]:
    """Those that are open, or ended after that time, oldest first."""
    with database.reading(Path(location)) as connection:
        wanted = or_(leases.c.state != "released", leases.c.ended_at >= ended_since)
        return _select(connection, wanted) if connection else []


def _select(connection: Connection, wanted: ColumnElement[bool]) -> list[Lease]:
    rows = connection.execute(leases.select().where(wanted).order_by(leases.c.id))
    return [msgspec.convert(row, Lease, from_attributes=True) for row in rows]
