"""Small named states, each kept whole."""

from sqlalchemy import Connection, select

from warmlane.ledger.schema import snapshots


def read(connection: Connection, name: str) -> bytes | None:
    data: bytes | None = connection.scalar(select(snapshots.c.data).where(snapshots.c.name == name))
    return data


def write(connection: Connection, name: str, data: bytes) -> None:
    connection.execute(snapshots.delete().where(snapshots.c.name == name))
    connection.execute(snapshots.insert().values(name=name, data=data))
