"""What only a database server has: URLs, passwords, and gateways on several machines."""

import json
import re
import subprocess
import sys
import time

import pytest

from tests.ledger.samples import (
    NOON,
    attempt,
    eventually,
    lease,
    postgres_only,
    record,
    sql,
    stored,
    warmlane,
)
from warmlane.core.errors import InputError
from warmlane.dashboard.live import Live
from warmlane.dashboard.pages import page_at
from warmlane.dashboard.view import View
from warmlane.ledger import Ledger, Selection, read_report
from warmlane.ledger.leases import save_lease

PASSWORD = "hunter2"


@pytest.fixture(scope="module")
def guarded(postgres):
    """Gives URLs for a user who needs a password, and owns a database."""
    admin = postgres.new_database()
    sql(admin, f"CREATE USER keyed PASSWORD '{PASSWORD}'")
    sql(admin, "CREATE DATABASE keyed OWNER keyed")
    sql(admin, "CREATE DATABASE latin OWNER keyed TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'")
    sql(admin, "CREATE DATABASE not_ours")
    rules = postgres.folder / "pg_hba.conf"
    rules.write_text("host all keyed 127.0.0.1/32 scram-sha-256\n" + rules.read_text())
    [(loaded,)] = sql(admin, "SELECT pg_conf_load_time()")
    sql(admin, "SELECT pg_reload_conf()")
    eventually(lambda: sql(admin, "SELECT pg_conf_load_time()") != [(loaded,)])
    return lambda user=f"keyed:{PASSWORD}", name="keyed": (
        f"postgres://{user}@127.0.0.1:{postgres.port}/{name}"
    )


def test_every_command_works_and_none_shows_the_password(guarded, postgres, caplog):
    label = f"postgresql://keyed@127.0.0.1:{postgres.port}/keyed"
    folders = set()
    for url in (guarded(), guarded("keyed", f"keyed?password={PASSWORD}")):
        ledger = Ledger(url)
        record(ledger, attempt(request_id="abc"))
        save_lease(ledger, lease(expires_at=time.time() + 3600))
        ledger.close()
        assert (ledger.label, ledger.location, ledger.shared) == (label, url, True)
        folders.add(ledger.folder)
        for arguments, expected in [
            ("report", "80.0%"),
            ("report --json", '"requests": 1'),
            ("report --model other", label),
            ("explain abc", "sonnet"),
            ("explain other", label),
            ("rentals --json", '"holder": "host:1"'),
            ("replay --provider openai --model gpt-5 --json", '"requests": 1'),
            ("replay --tenant other", label),
        ]:
            shown = warmlane(*arguments.split(), "--ledger", url).output
            assert expected in shown
            assert PASSWORD not in shown
        assert "with --ledger" in (shown := warmlane("replay", guarded()).output)
        assert PASSWORD not in shown + caplog.text
    assert len(folders) == 1


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"user": f"keyed:{PASSWORD}x"}, "password authentication failed"),
        ({"user": "keyed"}, "no password"),
        ({"user": f"nobody:{PASSWORD}"}, "does not exist"),
        ({"name": "absent"}, "does not exist"),
        ({"name": "not_ours"}, "permission denied"),
        ({"name": "latin"}, "UTF8"),
        ({"name": "keyed?sslmode=require"}, "SSL was required"),
        ({"name": "keyed?sslmode=odd"}, "sslmode"),
        ({"name": f"keyed?password=a&{PASSWORD}"}, "malformed"),
        ({"user": f"keyed:a@{PASSWORD}"}, "malformed"),
        ({"user": f"keyed:1/{PASSWORD}"}, "malformed"),
        ({"user": f"keyed:%zz{PASSWORD}"}, "malformed"),
        ({"user": f"keyed:%ff{PASSWORD}"}, "malformed"),
    ],
)
def test_a_mistake_is_not_taken_for_an_outage(guarded, parts, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        Ledger(guarded(**parts))
    assert PASSWORD not in str(refusal.value)


def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "warmlane.ledger.postgres")
    with pytest.raises(InputError, match=re.escape("warmlane[postgres]")):
        read_report("postgresql:///ledger", Selection())


@postgres_only
def test_a_schema_of_its_own_can_hold_it_beside_other_tables(location):
    sql(location, "CREATE TABLE attempts (id int); CREATE SCHEMA own")
    ledger = Ledger(url := f"{location}?options=-csearch_path%3Down")
    record(ledger, attempt())
    ledger.close()
    assert (stored(url), sql(location, "SELECT * FROM attempts")) == (1, [])


WRITE = """
import random, sys
from tests.ledger.samples import NOON, attempt
from warmlane.ledger import Ledger
ledger, rng = Ledger(sys.argv[1]), random.Random(sys.argv[2])
print(flush=True)
sys.stdin.read()
for n in rng.sample(range(600), 600):
    for name in ("all", sys.argv[2]):
        fields = {"model": str(n % 7), "started_at": NOON + n, "cause": "expired"}
        ledger.append(attempt(request_id=f"{name}{n}", **fields))
    ledger.pin(n % 50, "a", None, NOON)
    if n % 20 == 0:
        ledger.flush()
ledger.close()
"""


def test_processes_that_write_the_same_rollups_count_each_row_once(location):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITE, location, name], **pipes) for name in "xyz"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    for writer in writers:
        with writer:
            assert writer.wait() == 0
    assert stored(location) == read_report(location, Selection()).misses[0].requests == 4 * 600


@postgres_only
def test_a_gateway_that_freezes_in_its_turn_holds_up_the_others_only_briefly(open_ledger, location):
    frozen, other = open_ledger(), open_ledger()
    with pytest.raises(InputError), frozen._database.writing(patience_s=1.5):
        record(other, attempt())
    assert stored(location) == 1


@postgres_only
def test_reports_and_pages_are_the_same_from_either_database(open_ledger, location, path):
    rows = [
        attempt(
            started_at=NOON - n * n * 7.7,
            tenant=f"team{n % 3}",
            model=f"model{n % 2}",
            input_tokens=1000 + n,
            billed_nano_usd=10**12 + n,
            **({"cause": "expired", "lost_tokens": n, "lost_nano_usd": 1000 * n} if n % 4 else {}),
        )
        for n in range(200)
    ]
    record(file := Ledger(str(path)), *rows)
    file.close()
    record(open_ledger(), *rows[:100])
    record(open_ledger(), *rows[100:])
    views = [View(range="hour"), View(range="all"), View(tenant="team1", cause="any", before=9)]
    pages = [(page, view) for page in ("", "requests") for view in views]
    pages += [(f"requests/{name}", View()) for name in (rows[1].request_id, "nul\0\ud800")]

    def shown(where):
        live = Live(ledger=where, now=NOON + 1, base_urls={}, alerts=[], records=[])
        period = ["--since", "2025-06-15T03:04:05", "--until", "2025-06-16T11:59:30"]
        report = json.loads(warmlane("report", "--json", *period, "--ledger", where).stdout)
        html = [page_at(page, view, live)[1] for page, view in pages]
        return report, [
            re.sub(r"[0-9a-f]{8}-[0-9a-f-]{27}", "", each) for each in html
        ]  # a chart's random id

    assert shown(location) == (from_file := shown(str(path)))
    assert "By tenant" in from_file[1][0]
