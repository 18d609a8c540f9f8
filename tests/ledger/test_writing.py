import math
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import msgspec
import pytest
from sqlalchemy import event

from tests.ledger.samples import NOON, RATES, attempt, eventually, sql
from warmlane.core.attempt import Attempt
from warmlane.core.money import Rates
from warmlane.ledger import Ledger, Selection, database, read_report
from warmlane.ledger import ledger as writer

DAY = 86400


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(database, "BUSY_TIMEOUT_S", 0.01)
    monkeypatch.setattr(writer, "GATHER_S", 0.01)
    monkeypatch.setattr(writer, "RETRY_S", 0.01)


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def stored(path):
    """The number of attempts, on which the rows and the rollups must agree."""
    [(rows, summed)] = sql(
        path, "SELECT (SELECT count(*) FROM attempts), total(attempts) FROM rollups WHERE span_s = 86400"
    )
    assert rows == summed
    return rows


def test_a_row_keeps_every_field(ledger, path):
    ledger.append(sent := attempt(tenant="search", model="模型", cache_write_tokens=None))
    ledger.close()
    names = Attempt.__struct_fields__
    [row] = sql(path, f"SELECT {', '.join(names)} FROM attempts")
    fields = dict(zip(names, row, strict=True))
    assert msgspec.json.decode(fields["rates"], type=Rates) == RATES
    assert Attempt(**fields | {"rates": RATES}) == sent


def test_the_thread_writes_unasked_and_then_sleeps(ledger, path):
    for count in (1, 2):
        ledger.append(attempt())
        eventually(lambda count=count: stored(path) == count and not ledger._due.is_set())


def test_two_ledgers_and_many_threads_lose_nothing(ledger, path):
    def work(target):
        for index in range(700):
            target.append(attempt())
            if index % 333 == 0:
                target.flush()

    with closing(Ledger(str(path))) as other, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [ledger, other] * 2))
    ledger.close()
    assert stored(path) == 2800


def test_a_repeated_attempt_counts_once(ledger, path):
    for numbers in ([1, 1], [1], [2, 1]):
        for number in numbers:
            ledger.append(attempt(request_id="a", number=number))
        ledger.flush()
    assert stored(path) == 2


@pytest.mark.parametrize(
    ("field", "given", "kept"),
    [
        ("model", "bad\ud800", "bad\\ud800"),
        ("model", "m" * 100_000, "m" * 256),
        ("served_model", {"not": "text"}, None),
        ("input_tokens", 10**30, None),
        ("input_tokens", 2**63 - 1, None),
        ("output_tokens", -1, None),
        ("output_tokens", "many", None),
        ("long_write_tokens", 10**30, 0),
        ("status", 2**40, None),
        ("ttft_s", math.inf, None),
        ("duration_s", math.nan, 0),
        ("started_at", 1e300, 0),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_an_unwritable_value_costs_only_itself(ledger, path, field, given, kept):
    for row in (attempt(), attempt(request_id="odd", **{field: given}), attempt()):
        ledger.append(row)
    ledger.flush()
    assert sql(path, f"SELECT {field}, provider FROM attempts WHERE request_id = 'odd'") == [
        (kept, "anthropic")
    ]
    assert read_report(str(path), Selection()).totals.attempts == 3


def test_rows_wait_out_a_lock(ledger, path, caplog, monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_TIMEOUT_S", 0.1)
    with locked(path):
        ledger.append(attempt())
        with pytest.raises(TimeoutError):
            ledger.flush()
        ledger.append(attempt())
    eventually(lambda: stored(path) == 2)
    assert caplog.text.count("database is locked") == 1
    assert ledger.dropped == 0


def test_rows_wait_out_a_full_disk(ledger, path, caplog):
    pages = 1  # SQLite raises this to the file's present size

    @event.listens_for(ledger._engine, "checkout")
    def limit(connection, *_):
        connection.execute(f"PRAGMA max_page_count = {pages}")

    for _ in range(1000):
        ledger.append(attempt())
    eventually(lambda: "disk is full" in caplog.text)
    assert stored(path) < 1000
    pages = 10**6
    eventually(lambda: stored(path) == 1000)


def test_the_queue_is_bounded(ledger, path, monkeypatch, caplog):
    monkeypatch.setattr(writer, "MAX_QUEUED", 5)
    with locked(path):
        for _ in range(8):
            ledger.append(attempt())
    ledger.close()
    assert (stored(path), ledger.dropped) == (5, 3)
    assert caplog.text.count("new rows are lost") == 1


def test_closing_an_unwritable_ledger_ends_and_says_what_was_lost(ledger, path, monkeypatch, caplog):
    monkeypatch.setattr(writer, "FLUSH_TIMEOUT_S", 0)
    with locked(path):
        ledger.append(attempt())
        ledger.close()
    assert ledger.dropped == 1
    assert "1 rows are lost" in caplog.text


def test_pins_and_snapshots_are_seen_queued_and_after_a_restart(ledger, path):
    low, high = -(2**63), 2**63 - 1
    keys = [low, *range(2500), high]
    expected = {low: ("new", "search"), high: ("b", None)}
    ledger.pin(low, "old", None, NOON)
    ledger.save("warmth", b"old")
    ledger.flush()
    with locked(path):
        ledger.pin(low, "new", "search", NOON)
        ledger.pin(high, "b", None, NOON)
        ledger.save("warmth", b"newer")
        ledger.save("warmth", b"")
        assert (ledger.find_pins(keys), ledger.load("warmth")) == (expected, b"")
    ledger.close()
    with closing(Ledger(str(path))) as again:
        assert (again.find_pins(keys), again.load("warmth"), again.load("other")) == (expected, b"", None)


def test_what_is_replaced_during_a_write_is_written_next(ledger, path):
    @event.listens_for(ledger._engine, "commit", once=True)
    def replace(_):
        ledger.pin(1, "second", None, NOON)
        ledger.save("warmth", b"second")

    ledger.pin(1, "first", None, NOON)
    eventually(lambda: sql(path, "SELECT upstream, data FROM pins, snapshots") == [("second", b"second")])


def test_pins_lapse_after_90_days_unused(ledger):
    for key, day in [(1, 0), (2, 0), (2, 50), (3, 92)]:
        ledger.pin(key, "a", None, NOON + day * DAY)
        ledger.flush()
    assert set(ledger.find_pins([1, 2, 3])) == {2, 3}
