"""Puts many rows into a table cheaply, whatever values they hold."""

from collections.abc import Sequence
from functools import cache
from math import nan
from typing import Annotated, Any

from msgspec import Meta, ValidationError, convert, msgpack
from sqlalchemy import BigInteger, Column, Connection, Dialect, Integer, String, Table

from warmlane.ledger.schema import Count, Seconds

Row = Sequence[Any]

ROWS_PER_STATEMENT = 256


def placeholder(dialect: Dialect) -> str:
    return "?" if dialect.paramstyle == "qmark" else "%s"


def storable_text(text: str, length: int | None) -> str:
    """Lone surrogates, which JSON allows and UTF-8 does not, are escaped."""
    return text.encode(errors="backslashreplace").decode()[:length]


class Inserter:
    """Inserts tuples, many to a statement: sqlite3 gives up the GIL, and waits for it, at every step."""

    def __init__(self, table: Table, names: Sequence[str], on_conflict: str) -> None:
        self._columns = [table.c[name] for name in names]
        self._head = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES "
        self._tail = f" ON CONFLICT {on_conflict}"
        row_type: Any = tuple.__class_getitem__(tuple(map(_storable, self._columns)))
        self._checker = msgpack.Decoder(list[row_type])

    def insert(self, connection: Connection, rows: Sequence[Row]) -> int:
        """Returns how many rows were written."""
        marks = f"({','.join([placeholder(connection.dialect)] * len(self._columns))})"
        # SQLite stores NaN as null, and Python binds it ten times as fast as None.
        null = nan if connection.dialect.name == "sqlite" else None
        done = written = 0
        while left := len(rows) - done:
            # Powers of two, so that a few prepared statements serve batches of any size.
            size = min(ROWS_PER_STATEMENT, 1 << left.bit_length() - 1)
            chunk = self._checked(rows[done : done + size])
            values = tuple([null if value is None else value for row in chunk for value in row])
            sql = self._head + ",".join([marks] * size) + self._tail
            written += connection.exec_driver_sql(sql, values).rowcount
            done += size
        return written

    def _checked(self, rows: Sequence[Row]) -> Sequence[Row]:
        # A trip through msgpack checks every type, range and encoding at the speed of C.
        try:
            self._checker.decode(msgpack.encode(rows))
        except (ValidationError, ValueError, OverflowError, TypeError):
            if len(rows) > 1:
                return [self._checked([row])[0] for row in rows]
            return [list(map(_mended, self._columns, rows[0]))]
        return rows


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
