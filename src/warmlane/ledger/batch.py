"""What waits to be written, and the statements that write it."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from msgspec import json
from msgspec.structs import astuple
from sqlalchemy import Connection

from warmlane.core.attempt import Attempt
from warmlane.core.money import Rates
from warmlane.ledger import rollups, schema
from warmlane.ledger.rows import Inserter

_FIELDS = Attempt.__struct_fields__
_RATES = _FIELDS.index("rates")

_attempts = Inserter(schema.attempts, _FIELDS, "(request_id, number) DO NOTHING")
_pins = Inserter(
    schema.pins,
    ("key", "upstream", "tenant", "used_at"),
    "(key) DO UPDATE SET upstream = excluded.upstream, tenant = excluded.tenant, used_at = excluded.used_at",
)
_snapshots = Inserter(schema.snapshots, ("name", "data"), "(name) DO UPDATE SET data = excluded.data")


@dataclass(slots=True)
class Batch:
    attempts: list[Attempt] = field(default_factory=list)
    pins: dict[int, tuple[str, str | None, float]] = field(default_factory=dict)  # upstream, tenant, time
    snapshots: dict[str, bytes] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.attempts or self.pins or self.snapshots)

    def copy(self) -> "Batch":
        return Batch(self.attempts.copy(), self.pins.copy(), self.snapshots.copy())

    def remove(self, written: "Batch") -> None:
        """Forget an earlier copy, keeping whatever was added or replaced since."""
        del self.attempts[: len(written.attempts)]
        self.pins = {key: pin for key, pin in self.pins.items() if written.pins.get(key) is not pin}
        self.snapshots = {
            name: blob for name, blob in self.snapshots.items() if written.snapshots.get(name) is not blob
        }

    def write(self, connection: Connection) -> None:
        if added := _attempts.insert(connection, list(map(_row, self.attempts))):
            rollups.TOTALS.add_newest(connection, added)
            rollups.LOSSES.add_newest(connection, added)
        _pins.insert(connection, [(key, *pin) for key, pin in self.pins.items()])
        _snapshots.insert(connection, list(self.snapshots.items()))


def _row(attempt: Attempt) -> list[Any]:
    row = list(astuple(attempt))
    row[_RATES] = _rates_json(attempt.rates)
    return row


@lru_cache(maxsize=1024)
def _rates_json(rates: Rates | None) -> str | None:
    return None if rates is None else json.encode(rates).decode()
