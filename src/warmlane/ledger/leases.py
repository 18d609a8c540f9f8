"""Leases are written at once, not queued: one that is lost is a bill that nobody stops."""

import msgspec
from sqlalchemy import Connection, or_

from warmlane.core.lease import Lease
from warmlane.ledger import database
from warmlane.ledger.ledger import Ledger
from warmlane.ledger.rows import Inserter
from warmlane.ledger.schema import leases

_FIELDS = Lease.__struct_fields__
_CHANGES = ", ".join(f"{name} = excluded.{name}" for name in _FIELDS)
# A gateway that has not heard of a lease's end must not open it again.
_upsert = Inserter(leases, _FIELDS, f"(id) DO UPDATE SET {_CHANGES} WHERE leases.state != 'released'")


def save_lease(ledger: Ledger, lease: Lease) -> None:
    """Blocks until the lease, and every row queued before it, is on disk. Or raises InputError."""
    with ledger.transaction() as connection:
        _upsert.insert(connection, [msgspec.structs.astuple(lease)])


def read_leases(location: database.Location, ended_since: float, *, must_exist: bool = False) -> list[Lease]:
    """Those that are open, or ended after that time, oldest first."""
    with database.reading(
        location, must_exist=must_exist, patience_s=database.LOOKUP_TIMEOUT_S
    ) as connection:
        return leases_in(connection, ended_since) if connection else []


def leases_in(connection: Connection, ended_since: float) -> list[Lease]:
    wanted = or_(leases.c.state != "released", leases.c.ended_at >= ended_since)
    rows = connection.execute(leases.select().where(wanted).order_by(leases.c.id))
    return [msgspec.convert(row, Lease, from_attributes=True) for row in rows]
