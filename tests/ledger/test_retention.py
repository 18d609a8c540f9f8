import json
import random

import pytest

from tests.ledger.samples import NOON, attempt, eventually, record, sql, sqlite_only, stored, warmlane
from warmlane.dashboard import standalone_page
from warmlane.dashboard.live import Live
from warmlane.dashboard.pages import page_at
from warmlane.dashboard.view import View
from warmlane.gateway.call_id import new_request_id
from warmlane.ledger import Selection, read_report, retention
from warmlane.ledger.rollups import DAY, HOUR

YEAR = 365 * DAY


@pytest.fixture
def ledger(open_ledger):
    """It has had its first look at the clock, with nothing in it, and will not look again by itself."""
    opened = open_ledger()
    eventually(lambda: opened._prune_at)
    return opened


def prune(ledger, now, days=90):
    more = True
    while more:
        with ledger.transaction() as connection:
            more = retention.prune(connection, now, days * DAY)


def ages(location):
    return sorted(round((NOON - at) / DAY) for (at,) in sql(location, "SELECT started_at FROM attempts"))


def missed(at, **changes):
    return attempt(started_at=at, cause="expired", lost_tokens=7, lost_nano_usd=900, **changes)


def test_old_rows_go_in_batches_while_totals_and_losses_stay(ledger, location, open_ledger, monkeypatch):
    monkeypatch.setattr(retention, "BATCH_ROWS", 7)
    record(ledger, *(missed(NOON - day * DAY, tenant=f"t{day % 3}") for day in range(130)))
    before = read_report(location, Selection())
    open_ledger(retention_days=90)
    eventually(lambda: ages(location) == list(range(91)))
    assert read_report(location, Selection()) == before
    for table in ("rollups", "losses"):
        assert sql(location, f"SELECT count(*) FROM {table} WHERE span_s = 60") == [(91,)]


def test_by_default_everything_is_kept(ledger, location, open_ledger):
    record(ledger, missed(NOON - 20 * YEAR), missed(NOON))
    again = open_ledger()
    eventually(lambda: again._prune_at)
    assert stored(location) == 2


def test_any_period_is_exact_or_says_how_it_was_widened(ledger, location, monkeypatch):
    rng, start = random.Random(0), NOON - 90 * DAY - 3 * HOUR
    times = [start + rng.uniform(0, 6 * HOUR) for _ in range(300)]
    record(ledger, *map(missed, times), missed(NOON))
    monkeypatch.setattr(retention, "BATCH_ROWS", 60)
    for _ in range(3):  # the first two stop in the middle of an hour
        with ledger.transaction() as connection:
            retention.prune(connection, NOON, 90 * DAY)
            horizon = retention.pruned_before(connection)
        for _ in range(4):
            since, until = sorted(start + rng.uniform(0, 6 * HOUR) for _ in range(2))
            report = read_report(location, Selection(since=since, until=until))
            assert bool(report.rounding) == (since < horizon)
            since = since // HOUR * HOUR if since < horizon else since
            until = -(-until // HOUR) * HOUR if until < horizon else until
            expected = sum(since <= at < until for at in times)
            assert report.totals.attempts == sum(loss.requests for loss in report.misses) == expected
    assert horizon == NOON - 90 * DAY


@pytest.fixture
def pruned(ledger):
    """The id of a request that was deleted."""
    old = NOON - 100 * DAY + 600
    record(ledger, gone := missed(old, request_id=new_request_id(old)), missed(NOON))
    prune(ledger, NOON)
    return gone.request_id


def test_commands_say_what_was_deleted(pruned, location, caplog):
    period = ["--since", "2025-03-08T12:20", "--until", "2025-03-08T12:40", "--ledger", location]
    note = (
        "its start from 2025-03-08 12:20:00 UTC to 2025-03-08 12:00:00 UTC, "
        "and its end from 2025-03-08 12:40:00 UTC to 2025-03-08 13:00:00 UTC."
    )
    assert json.loads(warmlane("report", "--json", *period).stdout)["rounding"].endswith(note)
    assert note in " ".join(warmlane("report", *period).stdout.split())
    assert note in warmlane("report", "--csv", *period).stderr
    assert "are deleted" in warmlane("replay", *period).stderr
    told = warmlane("explain", pruned, "--ledger", location).stderr
    assert "before 2025-03-08 13:00 UTC are deleted" in told
    assert "dates from 2025-03-08 12:10 UTC" in told
    assert "deleted" not in warmlane("explain", new_request_id(NOON), "--ledger", location).stderr


def test_the_dashboard_still_counts_what_was_deleted(ledger, location):
    record(
        ledger,
        old := missed(NOON - 2 * HOUR + 600, billed_nano_usd=40 * 10**9),
        missed(NOON, billed_nano_usd=2 * 10**9),
    )
    prune(ledger, NOON, days=1 / 24)
    assert len(ages(location)) == 1
    live = Live(ledger=location, now=NOON, base_urls={}, alerts=[], records=[])
    for html in (page_at("", View(range="all"), live)[1], standalone_page(location, "All")):
        assert "$42.00" in html
        assert "$40.00" in html  # a step of its chart
    assert "are deleted" in page_at("requests", View(), live)[1]
    assert "are deleted" in page_at(f"requests/{old.request_id}", View(), live)[1]


def test_a_row_that_comes_after_its_time_was_pruned_counts_once(pruned, ledger, location):
    record(ledger, missed(NOON - 100 * DAY))
    for _ in range(2):
        report = read_report(location, Selection(until=NOON - 100 * DAY + 1))
        assert (report.totals.attempts, report.misses[0].lost_tokens) == (2, 14)
        prune(ledger, NOON)
    assert ages(location) == [0]


@pytest.mark.parametrize("days", [1, 90])
def test_a_clock_that_jumps_costs_little(ledger, location, days):
    record(ledger, *(missed(NOON - n * days * DAY / 20) for n in range(20)))
    ledger.pin(1, "account", None, NOON)
    prune(ledger, NOON, days)
    for minute in range(5):
        record(ledger, missed(wrong := NOON + 10 * YEAR + 60 * minute))
        ledger.pin(2, "account", None, wrong)
        prune(ledger, wrong, days)
    prune(ledger, NOON + 600, days)
    assert len(ages(location)) >= 5 + 18
    assert set(ledger.find_pins([1, 2])) == {1, 2}


def test_a_row_from_the_future_deletes_nothing(ledger, location):
    record(ledger, missed(NOON - 80 * DAY), missed(NOON + 10 * YEAR))
    prune(ledger, NOON)
    assert stored(location) == 2


@sqlite_only
def test_after_a_long_stop_deletion_catches_up(ledger, location):
    record(ledger, *(missed(NOON - day * DAY) for day in range(30, 120)))
    prune(ledger, NOON - 30 * DAY)
    for day in range(30):
        record(ledger, missed(NOON + day * DAY))
        prune(ledger, NOON + day * DAY)
    assert max(ages(location)) == 90 - 29


def test_pins_lapse_after_90_days_unused(ledger):
    for key, day in [(1, 0), (2, 0), (2, 50), (3, 92)]:
        ledger.pin(key, "a", None, NOON + day * DAY)
    prune(ledger, NOON + 92 * DAY, days=0)
    assert set(ledger.find_pins([1, 2, 3])) == {2, 3}
