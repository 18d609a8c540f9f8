"""opencode's messages: in SQLite, or one JSON file each in older versions."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from warmlane.core.errors import InputError
from warmlane.core.usage import Usage
from warmlane.logs.call import Call, project_of
from warmlane.logs.files import Records
from warmlane.logs.log import Log, Reader
from warmlane.logs.values import seconds
from warmlane.wire.values import MAX_CHARGE_USD, Count, Tokens

# Each row is given the fields that the JSON files have, so that one reader serves all three layouts.
_WITH = """SELECT rowid, CASE WHEN json_valid(data)
    THEN json_insert(data, '$.sessionID', session_id, '$.time.created', time_created{}) ELSE data END"""
QUERIES = {
    "message": _WITH.format("") + " FROM message",
    "session_message": _WITH.format(", '$.role', type") + " FROM session_message",
}


class Cache(Struct, frozen=True):
    read: Count = 0
    write: Count = 0


class Counts(Struct, gc=False):
    input: Count  # fresh ones only
    output: Count = 0
    reasoning: Count = 0
    total: Tokens = None
    cache: Cache = Cache()


class Model(Struct, frozen=True):
    id: str | None = None
    provider: str | None = field(name="providerID", default=None)


class Times(Struct, frozen=True):
    created: float | None = None
    completed: float | None = None


class Folders(Struct, frozen=True):
    cwd: str | None = None


class Message(Struct):
    role: str
    session: str = field(name="sessionID", default="")
    model_id: str | None = field(name="modelID", default=None)
    provider: str | None = field(name="providerID", default=None)
    model: Model | None = None
    time: Times = Times()
    path: Folders = Folders()
    tokens: Counts | None = None
    cost: Annotated[float, Meta(ge=0, lt=MAX_CHARGE_USD)] | None = None
    summary: Any = None  # true on the reply that compacts a session


def claims(record: dict[str, Any]) -> bool:
    return record.keys() >= {"sessionID", "role"}


def read(log: Log) -> Iterable[Call]:
    return log.each(Message, _call)


def _call(message: Message) -> Call | None:
    counts, time, model = message.tokens, message.time, message.model or Model()
    compacts = message.summary is True or message.role == "compaction"
    counts = counts or Counts(0)
    tokens = counts.input + counts.cache.read + counts.cache.write
    if not (tokens or compacts):  # the user's, or stopped before any reply
        return None
    # Versions differ on whether `output` includes the reasoning. The total, where there is one, tells.
    output = counts.output + counts.reasoning * (counts.total != tokens + counts.output)
    at = seconds(time.created)
    return Call(
        id=f"{time.created} {time.completed} {tokens} {output}",  # a fork copies messages under new ids
        at=at,
        duration_s=max(0, seconds(time.completed) - at) if time.completed else 0,
        model=message.model_id or model.id or "",
        usage=Usage(tokens, counts.cache.read, counts.cache.write, output),
        thread=message.session,
        tenant=project_of(message.path.cwd),
        provider=message.provider or model.provider,
        compacts=compacts,
        logged_usd=message.cost,
    )


def records_in_database(path: Path) -> Records:
    """Numbered by row id."""
    # With mode=ro, SQLite would leave -wal and -shm files behind. Where there are none, nobody is writing.
    mode = "mode=ro" if Path(f"{path.resolve()}-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)) as database:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            if not tables & QUERIES.keys():
                raise InputError("a database, but not opencode's")
            database.text_factory = bytes
            for table in sorted(tables & QUERIES.keys()):
                yield from ((row, data or b"null") for row, data in database.execute(QUERIES[table]))
    except (sqlite3.Error, UnicodeDecodeError) as error:  # a damaged schema gets into SQLite's own message
        raise OSError(str(error)) from None


READER = Reader("opencode", claims, read)
