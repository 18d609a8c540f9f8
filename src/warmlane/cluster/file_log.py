"""The log as a SQLite file, for the workers of one machine. It is never synced, so calls are quick."""

import asyncio
import os
import sqlite3
from typing import Any

from warmlane.cluster.log import READ_AT_ONCE, Batches, LogError, Position
from warmlane.core.errors import InputError

POLL_S = 0.01
BUSY_TIMEOUT_S = 1

TABLES = """
PRAGMA synchronous = OFF;
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS news (number INTEGER PRIMARY KEY, batch BLOB);
CREATE TABLE IF NOT EXISTS things (name TEXT PRIMARY KEY, value BLOB);
"""


class FileLog:
    spans_machines = False

    def __init__(self, path: str) -> None:
        try:
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
            self._database = sqlite3.connect(path, timeout=BUSY_TIMEOUT_S, isolation_level=None)
            if self._run(
                "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name NOT IN ('news', 'things')"
            ):
                raise InputError(f"{path} is another database; give the state a file of its own")
            self._database.executescript(TABLES)
        except (OSError, sqlite3.Error, LogError) as error:
            raise InputError(f"cannot use {path} as the state: {getattr(error, 'strerror', error)}") from None

    async def append(self, batch: bytes, keep: int) -> Position:
        self._run("INSERT INTO news (batch) VALUES (?)", batch)
        [(number,)] = self._run("SELECT last_insert_rowid()")
        if number % 100 == 0:
            self._run("DELETE FROM news WHERE number < ?", number - keep)
        return 0, number

    async def read(self, after: Position, wait_s: float = 0) -> Batches:
        query = "SELECT number, batch FROM news WHERE number > ? ORDER BY number LIMIT ?"
        while True:
            await asyncio.sleep(min(wait_s, POLL_S))
            if (rows := self._run(query, after[1], READ_AT_ONCE)) or (wait_s := wait_s - POLL_S) <= 0:
                return [((0, number), batch) for number, batch in rows]

    async def get(self, name: str) -> bytes | None:
        return next((value for (value,) in self._run("SELECT value FROM things WHERE name = ?", name)), None)

    async def put(self, name: str, value: bytes) -> None:
        self._run("REPLACE INTO things VALUES (?, ?)", name, value)

    async def first(self, name: str, value: bytes) -> bytes:
        self._run("INSERT OR IGNORE INTO things VALUES (?, ?)", name, value)
        return await self.get(name) or value

    async def close(self) -> None:
        self._database.close()

    def _run(self, statement: str, *values: object) -> list[Any]:
        try:
            return self._database.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            raise LogError(str(error)) from None
