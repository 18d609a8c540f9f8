"""Which batches the database has, so that one sent twice counts once, even after its rows were deleted."""

from collections.abc import Iterable

from msgspec import json
from sqlalchemy import Connection

from warmlane.ledger.batch import Batch
from warmlane.ledger.rows import Inserter, placeholder
from warmlane.ledger.schema import receipts

Runs = list[tuple[int, int]]  # the first and last number of each, in order

_upsert = Inserter(receipts, ("writer", "batches"), "(writer) DO UPDATE SET batches = excluded.batches")


def claim(connection: Connection, batches: Iterable[Batch]) -> list[Batch]:
    """Those that are new. The caller writes them in this same transaction."""
    known: dict[str, Runs] = {}
    new = []
    for batch in batches:
        runs = known.get(batch.writer) or _read(connection, batch.writer)
        if not any(first <= batch.number <= last for first, last in runs):
            runs = _joined([*runs, (batch.number, batch.number)])
            new.append(batch)
        known[batch.writer] = runs
    _upsert.insert(connection, [(writer, json.encode(runs).decode()) for writer, runs in known.items()])
    return new


def _read(connection: Connection, writer: str) -> Runs:
    query = f"SELECT batches FROM receipts WHERE writer = {placeholder(connection.dialect)}"
    return json.decode(connection.exec_driver_sql(query, (writer,)).scalar() or "[]", type=Runs)


def _joined(runs: Runs) -> Runs:
    joined: Runs = []
    for first, last in sorted(runs):
        if joined and joined[-1][1] + 1 == first:
            first = joined.pop()[0]
        joined.append((first, last))
    return joined
