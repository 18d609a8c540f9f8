"""Puts many rows into a table cheaply, whatever values they hold."""

from collections.abc import Sequence
from functools import cache
from math import nan
from typing import Annotated, Any

from msgspec import Meta, ValidationError, convert, json, msgpack
from sqlalchemy import BigInteger, Column, Connection, Dialect, Integer, String, Table

from warmlane.ledger.schema import Count, Seconds

Row = Sequence[Any]

ROWS_PER_STATEMENT = 256
_CASTS: dict[type, str] = {str: "text", int: "bigint", float: "float8", bool: "boolean"}


def placeholder(dialect: Dialect) -> str:
    return "?" if dialect.paramstyle == "qmark" else "%s"


def storable_text(text: str, length: int | None) -> str:
    """Escapes what JSON allows and a database does not: lone surrogates and NUL.

    The length is in bytes, since PostgreSQL limits the size of a key.
    """
    return text.replace("\0", r"\x00").encode(errors="backslashreplace")[:length].decode(errors="ignore")


class Inserter:
    """Inserts tuples, many to a statement: a driver gives up the GIL, and waits for it, at every step."""

    def __init__(self, table: Table, names: Sequence[str], on_conflict: str) -> None:
        self._columns = [table.c[name] for name in names]
        self._lengths = [getattr(column.type, "length", None) for column in self._columns]
        self._head = f"INSERT INTO {table.name} ({', '.join(names)}) "
        self._tail = f" ON CONFLICT {on_conflict}"
        row_type: Any = tuple.__class_getitem__(tuple(map(_storable, self._columns)))
        self._checker = msgpack.Decoder(list[row_type])

    def insert(self, connection: Connection, rows: Sequence[Row]) -> None:
        if rows:
            insert = self._insert_values if connection.dialect.name == "sqlite" else self._insert_json
            insert(connection, self.checked(rows))

    def checked(self, rows: Sequence[Row]) -> Sequence[Row]:
        """With every value made to fit its column."""
        # A trip through msgpack checks every type, range and encoding at the speed of C.
        try:
            self._checker.decode(msgpack.encode(rows))
        except (ValidationError, ValueError, OverflowError, TypeError):
            if len(rows) > 1:
                return [self.checked([row])[0] for row in rows]
            return [list(map(_mended, self._columns, rows[0]))]
        if (text := json.encode(rows)).isascii() and rb"\u0000" not in text:
            return rows
        return [
            [
                storable_text(value, length) if isinstance(value, str) else value
                for value, length in zip(row, self._lengths, strict=True)
            ]
            for row in rows
        ]

    def _insert_values(self, connection: Connection, rows: Sequence[Row]) -> None:
        marks, done = f"({','.join('?' * len(self._columns))})", 0
        while left := len(rows) - done:
            # Powers of two, so that a few prepared statements serve batches of any size.
            size = min(ROWS_PER_STATEMENT, 1 << left.bit_length() - 1)
            # SQLite stores NaN as null, and Python binds it ten times as fast as None.
            values = tuple(
                [nan if value is None else value for row in rows[done : done + size] for value in row]
            )
            connection.exec_driver_sql(f"{self._head}VALUES {','.join([marks] * size)}{self._tail}", values)
            done += size

    def _insert_json(self, connection: Connection, rows: Sequence[Row]) -> None:
        # One parameter, since psycopg spends Python time on each.
        values = (f"(r ->> {n})::{_CASTS[column.type.python_type]}" for n, column in enumerate(self._columns))
        source = f"SELECT {', '.join(values)} FROM jsonb_array_elements(%s::jsonb) AS r"
        connection.exec_driver_sql(self._head + source + self._tail, (json.encode(rows).decode(),))


@cache
def _storable(column: Column[Any]) -> Any:
    """The values that a column can hold, as a type that msgspec checks."""
    match column.type:
        case Count():
            limits = Meta(ge=0, le=Count.MAX)
        case Seconds():
            limits = Meta(ge=0, le=Seconds.MAX)
        case BigInteger():
            limits = Meta(ge=-(2**63), le=2**63 - 1)
        case Integer():
            limits = Meta(ge=-(2**31), le=2**31 - 1)
        case String(length=length):
            limits = Meta(max_length=length)
        case _:
            limits = Meta()
    kind: Any = Annotated[column.type.python_type, limits]
    return kind | None if column.nullable else kind


def _mended(column: Column[Any], value: object) -> object:
    """Text is escaped and clipped. Any other value that does not fit is unknown, or failing that zero."""
    if isinstance(value, str) and isinstance(column.type, String):
        return storable_text(value, column.type.length)
    try:
        return convert(value, _storable(column))
    except (ValidationError, ValueError):
        return None if column.nullable else column.type.python_type()
