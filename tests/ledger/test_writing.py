import math
import random
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from sqlalchemy import event

from tests.ledger.samples import NOON, RATES, attempt, eventually, locked, record, sql, sqlite_only, stored
from warmlane.core.attempt import Attempt
from warmlane.core.money import Rates
from warmlane.ledger import Selection, read_report

pytestmark = pytest.mark.usefixtures("impatient")


def test_a_row_keeps_every_field(ledger, location):
    ledger.append(sent := attempt(tenant="search", model="模型", cache_write_tokens=None))
    ledger.close()
    names = Attempt.__struct_fields__
    [row] = sql(location, f"SELECT {', '.join(names)} FROM attempts")
    fields = dict(zip(names, row, strict=True))
    assert msgspec.json.decode(fields["rates"], type=Rates) == RATES
    assert Attempt(**fields | {"rates": RATES}) == sent


def test_the_thread_writes_unasked(ledger, location):
    for count in (1, 2):
        ledger.append(attempt())
        eventually(lambda count=count: stored(location) == count and not ledger._queue.filled.is_set())


def test_two_ledgers_and_many_threads_lose_nothing(ledger, location, open_ledger):
    def work(target):
        for index in range(700):
            target.append(attempt())
            if index % 333 == 0:
                target.flush()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [ledger, other := open_ledger()] * 2))
    ledger.close()
    other.close()
    assert stored(location) == 2800


def test_a_repeated_attempt_counts_once(ledger, location):
    for numbers in ([1, 1], [1], [2, 1]):
        for number in numbers:
            ledger.append(attempt(request_id="a", number=number))
        ledger.flush()
    assert stored(location) == 2


@pytest.mark.parametrize(
    ("field", "given", "kept"),
    [
        ("model", "bad\ud800", "bad\\ud800"),
        ("model", "nul\0", "nul\\x00"),
        ("model", "模" * 100, "模" * 85),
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
def test_an_unwritable_value_costs_only_itself(ledger, location, field, given, kept):
    for row in (attempt(), attempt(request_id="odd", **{field: given}), attempt()):
        ledger.append(row)
    ledger.flush()
    assert sql(location, f"SELECT {field}, provider FROM attempts WHERE request_id = 'odd'") == [
        (kept, "anthropic")
    ]
    assert read_report(location, Selection()).totals.attempts == 3


def test_the_longest_names_fit_in_a_key(ledger, location):
    rng = random.Random(0)  # so that they do not compress
    fields = ("tenant", "model", "upstream", "change", "location")
    names = {name: "".join(chr(rng.randrange(0x10000, 0x10FFFF)) for _ in range(256)) for name in fields}
    record(ledger, attempt(cause="expired", **names))
    assert read_report(location, Selection(model=names["model"])).misses[0].requests == 1


@sqlite_only
def test_rows_wait_out_a_lock(ledger, location, caplog, monkeypatch):
    monkeypatch.setattr("warmlane.ledger.ledger.FLUSH_TIMEOUT_S", 0.1)
    with locked(location):
        eventually(lambda: not ledger.healthy)
        ledger.append(attempt())
        with pytest.raises(TimeoutError):
            ledger.flush()
        ledger.append(attempt())
    eventually(lambda: stored(location) == 2 and ledger.healthy and not ledger.waiting)
    assert caplog.text.count("database is locked") == 1
    assert ledger.dropped == 0


def test_pins_are_seen_while_they_wait_and_after_a_restart(ledger, location, open_ledger):
    low, high = -(2**63), 2**63 - 1
    expected = {low: ("new", "search"), high: ("b", None)}
    ledger.pin(low, "old", None, NOON)
    ledger.flush()
    with locked(location):
        ledger.pin(low, "newer than old", None, NOON)
        ledger.pin(low, "new", "search", NOON)
        ledger.pin(high, "b", None, NOON)
        assert ledger.find_pins([low, high]) == expected
        eventually(lambda: not ledger._queue.rows)
        assert ledger.find_pins([low, high]) == expected
    ledger.close()
    assert open_ledger().find_pins([low, *range(2500), high]) == expected


def test_the_newest_snapshot_is_seen_while_it_waits_and_after_a_restart(ledger, location, open_ledger):
    ledger.save("state", b"old")
    ledger.flush()
    with locked(location):
        ledger.save("state", b"newer")
        ledger.save("state", b"")
        assert ledger.load("state") == b""
    ledger.close()
    again = open_ledger()
    assert (again.load("state"), again.load("other")) == (b"", None)


def test_a_late_pin_does_not_replace_a_newer_one(ledger):
    for upstream, used_at in [("newer", NOON + 1), ("older", NOON)]:
        ledger.pin(1, upstream, None, used_at)
        ledger.flush()
    assert ledger.find_pins([1]) == {1: ("newer", None)}


def test_what_is_replaced_during_a_write_is_written_next(ledger, location):
    @event.listens_for(ledger._database.engine, "after_cursor_execute")
    def replace(_connection, _cursor, statement, values, *_):
        if statement.startswith("INSERT INTO pins") and "first" in str(values):
            ledger.pin(1, "second", None, NOON)
        if statement.startswith("INSERT INTO snapshots") and ledger.load("state") == b"first":
            ledger.save("state", b"second")

    ledger.pin(1, "first", None, NOON)
    ledger.save("state", b"first")
    eventually(lambda: sql(location, "SELECT upstream, data FROM pins, snapshots") == [("second", b"second")])


def test_a_row_after_closing_is_counted_as_lost(ledger):
    ledger.close()
    ledger.append(attempt())
    assert ledger.dropped == 1
