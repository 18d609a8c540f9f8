import sqlite3
import time
from contextlib import closing, contextmanager
from itertools import count

import psycopg
import pytest
from msgspec import structs
from typer.testing import CliRunner

from warmlane.cli import app
from warmlane.core.attempt import Attempt
from warmlane.core.lease import Lease
from warmlane.core.money import Rates
from warmlane.ledger.postgres import WRITERS_LOCK
from warmlane.ledger.rollups import SPANS

NOON = 1_750_075_200.0  # 2025-06-16 12:00 UTC
RATES = Rates(input=3, output=15, cache_read=0.3, cache_write=3.75, cache_write_long=6)
REQUIRED = dict.fromkeys(each.name for each in structs.fields(Attempt) if each.required)

sqlite_only = pytest.mark.parametrize("location", ["sqlite"], indirect=True)
postgres_only = pytest.mark.parametrize("location", ["postgres"], indirect=True)

_ids = count()


def attempt(**changes):
    """An 80% hit at RATES. A field that is not named here takes its default, or None."""
    fields = REQUIRED | {
        "request_id": f"{next(_ids):024x}",
        "number": 1,
        "final": True,
        "kind": "request",
        "started_at": NOON,
        "format": "messages",
        "model": "sonnet",
        "served_model": "sonnet-4",
        "provider": "anthropic",
        "upstream": "direct",
        "reason": "warm",
        "edits": "",
        "streamed": True,
        "result": "ok",
        "status": 200,
        "ttft_s": 0.25,
        "duration_s": 1.5,
        "predicted_read_tokens": 800,
        "input_tokens": 1000,
        "cache_read_tokens": 800,
        "cache_write_tokens": 0,
        "long_write_tokens": 0,
        "output_tokens": 100,
        "computed_nano_usd": 2_340_000,
        "no_cache_nano_usd": 4_500_000,
        "rates": RATES,
    }
    return Attempt(**fields | changes)


def connect(location):
    if str(location).startswith("postgres"):
        return closing(psycopg.connect(location, autocommit=True))
    return closing(sqlite3.connect(location, isolation_level=None, timeout=30))


def sql(location, statement):
    with connect(location) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


@contextmanager
def locked(location):
    """Holds the writers' turn."""
    with connect(location) as other:
        is_file = isinstance(other, sqlite3.Connection)
        other.execute(
            "BEGIN IMMEDIATE" if is_file else f"BEGIN; SELECT pg_advisory_xact_lock({WRITERS_LOCK})"
        )
        yield other


def stored(location):
    """The number of attempts, on which the rows and each span of the rollups must agree."""
    sums = (f"(SELECT coalesce(sum(attempts), 0) FROM rollups WHERE span_s = {span})" for span in SPANS)
    [(rows, *summed)] = sql(location, f"SELECT (SELECT count(*) FROM attempts), {', '.join(sums)}")
    assert summed == [rows] * len(SPANS)
    return rows


def record(ledger, *attempts):
    for each in attempts:
        ledger.append(each)
    ledger.flush()


def warmlane(*arguments):
    return CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def lease(**changes):
    fields = dict.fromkeys(each.name for each in structs.fields(Lease) if each.required) | {
        "id": "lease",
        "owner": "client",
        "state": "active",
        "holder": "host:1",
        "api": "gemini",
        "provider": "gemini",
        "upstream": "direct",
        "root": "/v1beta",
        "model": "flash",
        "tokens": 5000,
        "created_at": NOON,
        "expires_at": NOON + 3600,
        "last_used_at": NOON,
    }
    return Lease(**fields | changes)
