"""Audits' findings, kept for the gateway to start from."""

from collections.abc import Iterable

import msgspec
from sqlalchemy import Connection

from warmlane.core.delivery import Seed
from warmlane.core.errors import InputError
from warmlane.ledger import snapshots
from warmlane.ledger.ledger import Ledger

NAME = "seeds"


def load_seeds(ledger: Ledger) -> list[Seed]:
    """None while the database is down: they are only a head start."""
    try:
        with ledger.reading() as connection:
            return _read(connection)
    except InputError:
        return []


def save_seeds(ledger: Ledger, seeds: Iterable[Seed]) -> None:
    with ledger.transaction() as connection:
        newest = {(seed.origin, seed.model, seed.host): seed for seed in (*_read(connection), *seeds)}
        snapshots.write(connection, NAME, msgspec.json.encode(list(newest.values())))


def _read(connection: Connection) -> list[Seed]:
    return msgspec.json.decode(snapshots.read(connection, NAME) or b"[]", type=list[Seed])
