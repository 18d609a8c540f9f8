import sqlite3
import time
from contextlib import closing
from itertools import count

from msgspec import structs

from warmlane.core.attempt import Attempt
from warmlane.core.money import Rates

NOON = 1_750_075_200.0  # 2025-06-16 12:00 UTC
RATES = Rates(input=3, output=15, cache_read=0.3, cache_write=3.75, cache_write_long=6)
REQUIRED = dict.fromkeys(each.name for each in structs.fields(Attempt) if each.required)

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


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
