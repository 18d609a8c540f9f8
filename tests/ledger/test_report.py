import json
import os
import random
import time

import pytest
import typer
from rich.cells import cell_len
from typer.testing import CliRunner

from tests.ledger.samples import NOON, attempt, locked, sqlite_only
from warmlane.cli.common import command
from warmlane.cli.report import report
from warmlane.ledger import Selection, read_report

DAY = 86400
UNPRICED = {"computed_nano_usd": None, "no_cache_nano_usd": None, "rates": None}
NO_USAGE = UNPRICED | dict.fromkeys(
    ["input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"]
)

app = typer.Typer()
app.command()(command(report))


def run(*options):
    return CliRunner().invoke(app, [str(option) for option in options], catch_exceptions=False)


@pytest.fixture
def record(ledger):
    def write(*attempts):
        for each in attempts:
            ledger.append(each)
        ledger.flush()

    return write


@pytest.fixture
def ask(location):
    return lambda *options: json.loads(run("--ledger", location, "--json", *options).stdout)


def test_totals(record, ask):
    record(
        attempt(request_id="a", final=False, result="error", status=529, **NO_USAGE),
        attempt(request_id="a", number=2),
        attempt(billed_nano_usd=5_000_000, cache_read_tokens=0, cache_write_tokens=1000),
    )
    record(
        attempt(cache_read_tokens=1500, **UNPRICED),
        attempt(cache_read_tokens=None, computed_nano_usd=4_500_000, result="cut"),
        attempt(billed_nano_usd=1_000_000, **NO_USAGE),
        attempt(kind="ping", computed_nano_usd=300_000, no_cache_nano_usd=0, output_tokens=0),
    )
    assert ask()["totals"] == {
        "requests": 5,
        "attempts": 7,
        "errors": 1,
        "input_tokens": 5000,
        "cache_read_tokens": 3100,
        "cache_write_tokens": 1000,
        "output_tokens": 400,
        "hit_rate": (800 + 0 + 1000) / 3000,
        "cost_usd": 0.01314,
        "billed_usd": 0.006,
        "computed_usd": 0.00714,
        "no_cache_cost_usd": 0.0135,
        "net_savings_usd": (2160 - 500 + 0 - 300) / 1e6,
        "warmlane_savings_usd": None,
        "keep_alive_usd": 0.0003,
        "rent_usd": None,
        "lost_usd": None,
        "warm_ttft_s": 0.25,
        "cold_ttft_s": 0.25,
        "unpriced_attempts": 1,
        "unreported_cache_attempts": 1,
        "no_usage_attempts": 1,
        "partial_attempts": 1,
    }


def test_unknown_is_null_and_zero_is_zero(record, ask):
    record(attempt(model="silent", cache_read_tokens=None, cache_write_tokens=None, **UNPRICED))
    record(attempt(model="free", cache_read_tokens=0, billed_nano_usd=0, no_cache_nano_usd=0))
    free, silent = ask()["by_model"]
    for name in ("cache_read_tokens", "cache_write_tokens", "hit_rate", "cost_usd", "net_savings_usd"):
        assert (free[name], silent[name]) == (0, None)


def test_breakdowns(record, ask):
    record(attempt(started_at=NOON + DAY / 2), attempt(model="opus", billed_nano_usd=10**9))
    assert ask()["by_tenant"] == []
    record(attempt(tenant="search", upstream="reseller", started_at=NOON + DAY / 2 - 0.001))
    result = ask()
    assert {
        name: [(row[name], row["requests"]) for row in result[f"by_{name}"]]
        for name in ("model", "upstream", "tenant", "day")
    } == {
        "model": [("opus", 1), ("sonnet", 2)],
        "upstream": [("direct", 2), ("reseller", 1)],
        "tenant": [(None, 2), ("search", 1)],
        "day": [("2025-06-16", 2), ("2025-06-17", 1)],
    }
    for option in (("--model", "opus"), ("--tenant", "search"), ("--upstream", "reseller")):
        assert ask(*option)["totals"]["requests"] == 1


def test_spend_by_tenant(record, ask, location):
    record(
        *(attempt(tenant=name, billed_nano_usd=usd * 10**9) for name, usd in [("a", 1), ("b", 3), ("a", 1)])
    )
    assert [(row["tenant"], row["cost_usd"]) for row in ask()["by_tenant"]] == [("b", 3), ("a", 2)]
    lines = [" ".join(line.split()) for line in run("--ledger", location).stdout.splitlines()]
    assert "a 2 2,000 80.0% $2.00 b -$1.99" in lines


def test_any_period_counts_each_attempt_once(record, location):
    rng = random.Random(0)

    def moment():
        steps = sum(span * rng.choice([-1, 0, 0, 1]) for span in (DAY, 3600, 60, 0.75))
        return NOON + DAY / 2 + steps

    rows = [
        attempt(started_at=moment(), model=rng.choice("ab"), input_tokens=rng.randrange(10**6))
        for _ in range(600)
    ]
    for start in range(0, 600, 150):
        record(*rows[start : start + 150])
    for _ in range(15):
        (since, until), model = sorted([moment(), moment()]), rng.choice(["a", None])
        chosen = [row for row in rows if since <= row.started_at < until and model in (None, row.model)]
        totals = read_report(location, Selection(since=since, until=until, model=model)).totals
        assert (totals.attempts, totals.input_tokens) == (
            len(chosen),
            sum(row.input_tokens for row in chosen),
        )


@pytest.mark.parametrize(
    ("options", "requests"),
    [
        ("--since 2025-06-17", 2),
        ("--since 2025-06-16 --until 2025-06-16", 1),
        ("--until 2025-06-16T12:00", 0),
        ("--until 2025-06-16T12:00:01Z", 1),
        ("--since 2025-06-16T14:00+02:00", 3),
        ("--since 12h", 1),
        ("--since 7d --until 1.5h", 1),
        ("--since 30m", 0),
        ("--since 0001-01-01 --until 9999-12-31", 3),
        ("--since 999999999w", 3),
        ("--until 1960-01-01", 0),
    ],
)
def test_times(record, ask, options, requests):
    record(attempt(), attempt(started_at=NOON + DAY), attempt(started_at=time.time() - 7200))
    assert ask(*options.split())["totals"]["requests"] == requests


@pytest.mark.parametrize("options", ["--since yesterday", "--until 2025-02-30", "--since 1h --until 2h"])
def test_bad_times_are_named(options):
    result = run(*options.split())
    assert result.exit_code == 2
    assert options.split()[1] in result.stderr


def test_a_missing_ledger_creates_no_file(path):
    named, default = run("--ledger", path), run()
    assert (named.exit_code, default.exit_code) == (2, 0)
    assert "no ledger at" in named.stderr
    assert "warmlane serve" in default.stdout
    totals = json.loads(run("--json").stdout)["totals"]
    assert (totals["requests"], totals["hit_rate"]) == (0, None)
    assert os.listdir(path.parent) == []


def test_reading_does_not_wait_for_a_writer(record, ask, location):
    record(attempt())
    with locked(location) as other:
        other.execute("DELETE FROM rollups")
        assert ask()["totals"]["requests"] == 1


@sqlite_only
def test_reading_leaves_no_files(ledger, record, ask, path):
    record(attempt())
    ledger.close()
    assert ask()["totals"]["requests"] == 1
    assert [file.name for file in path.parent.iterdir() if file.is_file()] == [path.name]


def test_text_labels_its_figures_and_says_what_is_left_out(record, location):
    record(attempt(billed_nano_usd=2 * 10**9), attempt(model="opus"), attempt(model="local", **UNPRICED))
    lines = [" ".join(line.split()) for line in run("--ledger", location).stdout.splitlines()]
    assert "Spend $2.00 $2.00 billed by hosts, $0.0023 computed from prices" in lines
    assert "sonnet 1 1,000 80.0% $2.00 b -$2.00" in lines
    assert "opus 1 1,000 80.0% $0.0023 c $0.0022" in lines
    assert "local 1 1,000 80.0% - -" in lines
    assert "1 attempt with no known price: not in spend or savings." in lines
    assert "Nothing matches" in run("--ledger", location, "--model", "other").stdout


def test_text_fits_80_columns_and_obeys_no_name(record, ask, location):
    names = ["[/]x[red]", ":fire:", "\x1b[2J\x9b\r\u202e", "模" * 200, "bad\udc80", "nul\0"]
    record(*(attempt(model=name, billed_nano_usd=10**13, input_tokens=10**12) for name in names))
    record(*(attempt(started_at=NOON + day * DAY) for day in range(20)))
    text = run("--ledger", location).stdout
    for shown in (
        "[/]x[red]",
        ":fire:",
        r"\x1b[2J\x9b\r\u202e",
        r"bad\udc80",
        r"nul\x00",
        "$60,000.05",
        "6 earlier",
    ):
        assert shown in text
    assert "…" not in text
    assert all(line.isprintable() and cell_len(line) <= 80 for line in text.split("\n"))
    assert [ask("--model", name)["totals"]["requests"] for name in names] == [1] * len(names)
