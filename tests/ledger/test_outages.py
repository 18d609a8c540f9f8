"""A real server that is killed or frozen, a full disk, and writers that are killed."""

import json
import os
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from tests.ledger.samples import (
    NOON,
    attempt,
    eventually,
    lease,
    locked,
    postgres_only,
    record,
    sql,
    sqlite_only,
    stored,
    warmlane,
)
from warmlane.core.errors import InputError
from warmlane.ledger import Ledger, Selection, read_report
from warmlane.ledger.leases import read_leases, save_lease
from warmlane.ledger.seeds import load_seeds, save_seeds

pytestmark = pytest.mark.usefixtures("impatient")


@contextmanager
def killed(server):
    server.kill()
    try:
        yield
    finally:
        server.start()


@contextmanager
def frozen(server):
    server.send(signal.SIGSTOP)
    server.send(signal.SIGSTOP)  # for a child that was born in between
    try:
        yield
    finally:
        server.send(signal.SIGCONT)


@contextmanager
def full_disk():
    """No file of this process can be written past its first byte."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def append(ledger, rows):
    for _ in range(rows):
        ledger.append(attempt())


def spooled(ledger):
    try:
        file = ledger.folder / "spool.db"
        return file.exists() and sql(file, "SELECT total(size) FROM batches")[0][0]
    except sqlite3.OperationalError:  # its tables are not yet made
        return 0


def settled(ledger):
    eventually(lambda: ledger.healthy and not ledger.waiting)


@postgres_only
@pytest.mark.parametrize("outage", [killed, frozen])
def test_rows_and_pins_wait_on_disk_and_arrive_once(open_ledger, location, postgres, outage, caplog):
    record(earlier := open_ledger(), attempt())
    earlier.close()
    ledger, secret = open_ledger(), earlier.secret()
    with outage(postgres):
        eventually(lambda: not ledger.healthy)  # with no traffic
        append(ledger, 2500)
        ledger.append(attempt(model="odd\0\ud800", input_tokens=10**30))
        ledger.pin(2**63 - 1, "account", "search", NOON)
        eventually(lambda: spooled(ledger) == ledger.waiting == 2502)
        assert ledger.find_pins([2**63 - 1]) == {2**63 - 1: ("account", "search")}
        assert (ledger.secret(), load_seeds(ledger)) == (secret, [])
        for call in (
            lambda: ledger.find_pins([1]),
            lambda: save_lease(ledger, lease()),
            lambda: save_seeds(ledger, []),
            lambda: read_leases(location, 0),
        ):
            with pytest.raises(InputError, match="cannot use postgresql://"):
                call()
        assert {file.stat().st_mode & 0o777 for file in ledger.folder.iterdir()} == {0o600}
    settled(ledger)
    assert (stored(location), spooled(ledger), ledger.dropped) == (2502, 0, 0)
    assert sql(location, "SELECT key FROM pins") == [(2**63 - 1,)]
    assert "works again" in caplog.text


@postgres_only
def test_a_ledger_opens_and_closes_while_the_server_is_down(location, postgres, open_ledger, caplog):
    with killed(postgres):
        append(first := open_ledger(), 10)
        first.close()
        assert "10 rows wait in" in caplog.text
        second = open_ledger()
        assert (second.healthy, second.waiting, second.secret()) == (False, 10, first.secret())
        assert warmlane("report", "--ledger", location).exit_code == 2
    settled(second)
    assert stored(location) == 10
    assert sql(location, "SELECT * FROM secret") == [(second.secret(),)] != [(first.secret(),)]
    with killed(postgres):
        assert open_ledger().secret() == second.secret()


@postgres_only
def test_a_server_that_takes_no_writes_is_unhealthy(ledger, location, postgres):
    admin, name = postgres.new_database(), location.rpartition("/")[2]
    for read_only in (True, False):
        sql(admin, f"ALTER DATABASE {name} SET default_transaction_read_only = {read_only}")
        sql(admin, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")
        if read_only:
            eventually(lambda: "read-only" in (ledger._database_trouble.message or ""))
    settled(ledger)


WRITER = """
import sys
from tests.ledger.samples import attempt
from warmlane.ledger import Ledger
ledger = Ledger(sys.argv[1])
print(flush=True)
for line in sys.stdin:
    for n in range(int(line)):
        ledger.append(attempt(request_id=f"{sys.argv[2]}-{line}-{n}"))
"""


def test_processes_that_share_a_spool_are_killed_while_the_database_hangs(location, open_ledger, request):
    (first := open_ledger()).close()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, location, name], **pipes) for name in "xy"]
    for writer in writers:
        writer.stdout.readline()
    with frozen(request.getfixturevalue("postgres")) if first.shared else locked(location):
        for writer in writers:
            writer.stdin.write(b"1500\n300\n")
        eventually(lambda: spooled(first) == 3600)
        for writer in writers:
            with writer:
                writer.kill()
    for heir in (open_ledger(), open_ledger()):
        settled(heir)
    assert stored(location) == 3600


def test_spooling_does_not_wait_for_the_writer(ledger):
    with ledger._write_lock:
        append(ledger, 3)
        eventually(lambda: spooled(ledger) == 3)


def test_a_commit_that_was_not_acknowledged_counts_once_even_after_its_rows_are_deleted(ledger, location):
    dialect, lost = ledger._database.engine.dialect, []

    def commit_unheard(connection):
        connection.commit()
        if not lost and sql(location, "SELECT count(*) FROM attempts") == [(5,)]:
            lost.append(sql(location, "DELETE FROM attempts"))
            raise dialect.loaded_dbapi.OperationalError("the connection was lost")

    with ledger._write_lock:
        dialect.do_commit = commit_unheard
        append(ledger, 5)
        ledger._queue.seal()
    eventually(lambda: lost)
    settled(ledger)
    assert read_report(location, Selection()).totals.attempts == 5


def test_receipts_stay_small_whatever_order_batches_come_in(ledger, location):
    with locked(location):
        for rows in range(1, 4):
            append(ledger, 1500)
            eventually(lambda rows=rows: spooled(ledger) == rows * 1500)
    record(ledger, attempt())
    [(runs,)] = sql(location, "SELECT batches FROM receipts")
    assert (stored(location), len(json.loads(runs))) == (4501, 1)


@sqlite_only
def test_on_a_full_disk_rows_wait_in_memory(ledger, location):
    with full_disk():
        eventually(lambda: not ledger.healthy)
        append(ledger, 100)
        eventually(lambda: ledger._spool_trouble.message)
        assert ledger.waiting == 100
    settled(ledger)
    assert (stored(location), ledger.dropped) == (100, 0)


@postgres_only
def test_a_full_local_disk_does_not_stop_the_spool_from_draining(ledger, location):
    with ledger._write_lock:
        append(ledger, 2500)
        eventually(lambda: spooled(ledger) == 2500)
        (disk := full_disk()).__enter__()
    try:
        record(ledger, attempt())
        assert (stored(location), ledger.waiting) == (2501, 0)
    finally:
        disk.__exit__(None, None, None)
    ledger.close()
    with closing(Ledger(location)) as again:
        settled(again)
    assert (stored(location), spooled(ledger)) == (2501, 0)


@sqlite_only
def test_the_spool_and_the_queue_are_bounded(ledger, location, monkeypatch, caplog):
    monkeypatch.setattr("warmlane.ledger.spool.MAX_BYTES", limit := 100_000)
    monkeypatch.setattr("warmlane.ledger.queue.MAX_ROWS", 50)
    sent = 0
    with locked(location):
        while "reached its limit" not in caplog.text:
            eventually(lambda: not ledger._queue.rows or "reached its limit" in caplog.text)
            for _ in range(50):
                ledger.append(attempt(story=os.urandom(500).hex()))
            sent += 50
        append(ledger, 60)
        assert sql(ledger.folder / "spool.db", "SELECT sum(length(data)) FROM batches")[0][0] < limit
    settled(ledger)
    assert 50 < stored(location) == sent + 60 - ledger.dropped < sent + 60
    assert caplog.text.count("new rows are lost") == 1


@sqlite_only
def test_a_damaged_batch_costs_only_itself(ledger, location):
    with ledger._write_lock:
        for rows, total in [(2, 2), (3, 5)]:
            append(ledger, rows)
            eventually(lambda total=total: spooled(ledger) == total)
        sql(
            ledger.folder / "spool.db",
            "UPDATE batches SET data = x'00' WHERE id <= (SELECT min(id) FROM batches)",
        )
    ledger.flush()
    assert stored(location) + ledger.dropped == 5
    assert ledger.dropped in (1, 2)


@sqlite_only
def test_closing_with_nowhere_to_write_ends_and_says_what_was_lost(ledger, location, monkeypatch, caplog):
    monkeypatch.setattr("warmlane.ledger.ledger.FLUSH_TIMEOUT_S", 0.1)
    ledger.local_file("spool.db").write_text("not a database" * 100)
    with locked(location):
        ledger.append(attempt())
        ledger.close()
    assert ledger.dropped == 1
    assert "1 rows are lost" in caplog.text
