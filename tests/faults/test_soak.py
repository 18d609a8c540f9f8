"""A short soak with real processes, and proof that its checks can fail."""

import pytest

from benchmarks.soak import checks
from benchmarks.soak.book import Book, Entry, Outage, Visit
from benchmarks.soak.run import Settings, soak
from tests.support import servers
from tests.support.needs import missing

USAGE = (100, 20, 3)


@pytest.mark.parametrize("embedded", [True, False], ids=["embedded", "servers"])
async def test_two_gateways_come_through_every_fault(embedded):
    if not embedded and (reason := servers.why_unavailable()):
        missing(reason)
    # How soon a row is written is a matter of speed, which the full soak judges.
    settings = Settings(0, embedded, rate=60, spell_s=0.7, calm_s=0.5, timeout_s=3, loss_window_s=15)
    result = await soak(settings)
    assert {name: found[:3] for name, found in result.violations.items() if found} == {}
    assert result.audit.ledger_total["attempts"] > 50


def answered(**changes):
    fields = {"ended_at": 1, "request_id": "r", "outcome": "ok", "visits": [Visit(0, 0, USAGE)]}
    return Entry(0, 1, "usual", [], 0, **fields | changes)


@pytest.mark.parametrize(
    ("rows", "outage", "sound"),
    [
        ([("r", "ok", True, *USAGE)], None, True),
        ([], None, False),
        ([("r", "ok", True, 100, 20, 4)], None, False),
        ([("r", "cut", True, *USAGE)], None, False),
        ([("r", "ok", True, *USAGE), ("other", "ok", True, *USAGE)], None, False),
        ([], Outage(1, "SIGKILL", 1.2, 5), True),
        ([], Outage(1, "SIGKILL", 1.3, 5), False),
        ([], Outage(0, "SIGKILL", 1.2, 5), False),
        ([], Outage(1, "SIGTERM", 1.0, 5), False),
    ],
)
def test_the_audit_excuses_only_what_a_kill_may_lose(rows, outage, sound):
    book = Book([answered()], [outage] if outage else [])
    assert (not checks.Audit(book, rows, 0.25).wrong) == sound


@pytest.mark.parametrize(
    ("changes", "signal", "sound"),
    [
        ({"outcome": "status 529"}, "SIGKILL", False),
        ({"outcome": "cut"}, "SIGKILL", True),
        ({"outcome": "cut"}, "SIGTERM", False),
        ({"outcome": "no reply", "visits": []}, "SIGTERM", True),
        ({"was_cut": True}, "SIGTERM", False),
    ],
)
def test_a_failure_is_excused_only_by_a_stop(changes, signal, sound):
    book = Book([answered(**changes)], [Outage(1, signal, 0.5, 5)])
    assert (not list(checks.failures_seen(book))) == sound


def test_a_cache_that_fills_is_not_a_leak():
    assert not list(checks.memory_growth([min(second, 50) + 100 for second in range(100)]))
    assert list(checks.memory_growth([second / 2 + 100 for second in range(100)]))
