"""Judges that share no code with what they judge."""

import json
import os
import sqlite3
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import astuple

MAX_COMPARED_DEPTH = 100  # comparing deeper values would overflow the oracle's own stack
SAVED_AT = 1_780_000_000  # a body with no time takes its file's

_database = sqlite3.connect(":memory:")


def parsed(data):
    """By the standard library, with numbers as they are spelt. None for what is not JSON, or is very deep."""

    def spelt(text):
        return ("number", text)

    if b"[" * MAX_COMPARED_DEPTH in data:
        return None
    try:
        return json.loads(data.decode("utf-8-sig"), parse_float=spelt, parse_constant=spelt)
    except (ValueError, RecursionError):
        return None


def assert_storable(attempt):
    """A row that a database refuses would take its whole batch with it."""
    values = [value for value in astuple(attempt) if isinstance(value, int | float | str)]
    _database.execute(f"SELECT {','.join('?' * len(values))}", values)
    for value in values:
        if isinstance(value, str):
            assert "\0" not in value, "PostgreSQL takes no NUL"
        else:
            assert abs(value) < 2**53, f"sums of {value} would overflow"


def saved(data):
    path = Path(_folder().name, "input")
    path.write_bytes(data)
    os.utime(path, (SAVED_AT, SAVED_AT))
    return path


@cache
def _folder():
    return TemporaryDirectory(prefix="warmlane-fuzz-")
