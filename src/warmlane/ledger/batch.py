"""Rows that are written together, and the statements that write them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct, json, msgpack
from msgspec.structs import astuple, replace
from sqlalchemy import Connection

from warmlane.core.attempt import Attempt
from warmlane.core.money import Rates
from warmlane.ledger import rollups, schema
from warmlane.ledger.rows import Inserter, Row

_FIELDS = Attempt.__struct_fields__
_RATES = _FIELDS.index("rates")

PinRow = tuple[int, str, str | None, float]  # key, upstream, tenant, time of use

_attempts = Inserter(schema.attempts, _FIELDS, "(request_id, number) DO NOTHING")
_pins = Inserter(
    schema.pins,
    ("key", "upstream", "tenant", "used_at"),
    "(key) DO UPDATE SET upstream = excluded.upstream, tenant = excluded.tenant, used_at = excluded.used_at "
    # An older one may come late, from a spool. One with an owner always beats one without.
    "WHERE (excluded.tenant IS NOT NULL, excluded.used_at) >= (pins.tenant IS NOT NULL, pins.used_at)",
)


class Batch(Struct, eq=False):
    """Its writer and number name it for good, wherever it waits and whoever delivers it."""

    writer: str
    number: int
    attempts: Sequence[Row]
    pins: Sequence[Row]

    def __len__(self) -> int:
        return len(self.attempts) + len(self.pins)

    def storable(self) -> "Batch":
        return replace(self, attempts=_attempts.checked(self.attempts), pins=_pins.checked(self.pins))

    @staticmethod
    def decode(data: bytes) -> "Batch":
        return msgpack.decode(data, type=Batch)


def row_of(attempt: Attempt) -> Row:
    row: list[Any] = list(astuple(attempt))
    row[_RATES] = _rates_json(attempt.rates)
    return tuple(row)


def write_attempts(connection: Connection, rows: Sequence[Row]) -> None:
    if rows:
        last_id = connection.exec_driver_sql("SELECT max(id) FROM attempts").scalar() or 0
        _attempts.insert(connection, rows)
        rollups.add_after(connection, last_id)


def write_batches(connection: Connection, batches: Sequence[Batch]) -> None:
    write_attempts(connection, [row for batch in batches for row in batch.attempts])
    # PostgreSQL will not update a row twice in one statement.
    pins = _pins.checked([pin for batch in batches for pin in batch.pins])
    pins = sorted(pins, key=lambda pin: (pin[2] is not None, pin[3]))
    _pins.insert(connection, list({pin[0]: pin for pin in pins}.values()))


@lru_cache(maxsize=1024)
def _rates_json(rates: Rates | None) -> str | None:
    return None if rates is None else json.encode(rates).decode()
