import bz2
import gzip
import lzma
import re

import pytest

from tests.logs import samples
from tests.logs.samples import SECRET, claude, jsonl, save, table
from warmlane.logs import analysis, store, workers
from warmlane.logs.files import opened, zstd

SESSION, ACTIVITY = jsonl(samples.claude_session()), table(samples.activity())
SAVED = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "zstd": lambda text: zstd.compress(text.encode()),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.encode("utf-16"),
    "carriage returns": lambda text: text.replace("\n", "\r").encode(),
    "empty lines": lambda text: ("\n" + text.replace("\n", "\n\n").rstrip()).encode(),
}


@pytest.mark.parametrize("text", [SESSION, ACTIVITY], ids=["jsonl", "csv"])
@pytest.mark.parametrize("way", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(analyze, tmp_path, text, way):
    (tmp_path / "saved").write_bytes(SAVED[way](text))
    assert analyze(tmp_path / "saved") == analyze(save(tmp_path / "plain", text))


def test_a_spreadsheets_spellings(analyze, tmp_path):
    header, rows = table(samples.activity(), ";").split("\n", 1)
    rows = re.sub(r";(2\d)000;", r";\1.000;", rows.replace("0.0", "0,0")).replace("2026-03-15", "15.03.2026")
    text = f"Activity, March\n;;\n{header.replace('_', ' ').title()}\n{rows};;;\n"
    assert analyze(save(tmp_path / "a", text)) == analyze(save(tmp_path / "b", ACTIVITY))


def test_an_ambiguous_date_is_refused(run, tmp_path):
    result = run(save(tmp_path / "a.csv", ACTIVITY.replace("2026-03-15", "03/04/2026")))
    assert result.exit_code == 2
    assert "a.csv:2: the time '03/04/2026 12:01:00' is missing or ambiguous" in result.stderr


def test_what_is_left_out_is_counted_and_named(analyze, run, tmp_path):
    cut, negative = jsonl([claude(40, 1, 1)])[:90] + "\n", jsonl([claude(50, -5, 0)])
    half_an_emoji = jsonl([claude(60, 21_000, 0)]).replace(SECRET, "\\ud83d")
    save(tmp_path / "a.jsonl", f"{SECRET}\n{SESSION}{cut}{negative}{half_an_emoji}")
    save(tmp_path / "notes.txt", SECRET)
    (tmp_path / "picture.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    report = analyze(tmp_path)
    assert report["totals"]["requests"] == 4
    assert (report["skipped"]["lines"], report["skipped"]["files"]) == (3, 2)
    named = {(each["file"].rpartition("/")[2], each["line"]) for each in report["skipped"]["named"]}
    assert named == {
        ("a.jsonl", 1),
        ("a.jsonl", 6),
        ("a.jsonl", 7),
        ("notes.txt", None),
        ("picture.png", None),
    }
    assert "a.jsonl:6: not valid JSON" in run(tmp_path).stderr


def test_a_damaged_archive_gives_what_it_can(analyze, tmp_path):
    data = gzip.compress(jsonl(claude(at, 1000 * at, 1000) for at in range(500)).encode())
    (tmp_path / "a.gz").write_bytes(data[:-200])
    report = analyze(tmp_path / "a.gz")
    assert 400 < report["totals"]["requests"] < 500
    assert "cannot be read beyond line" in report["skipped"]["named"][0]["reason"]


def test_bad_usage_exits_with_2(run, tmp_path):
    log = save(tmp_path / "a.jsonl", SESSION)
    for arguments in (
        [tmp_path / "typo"],
        [log, "--since", "soon"],
        [log, "--html", log],
        [log, "--provider", "x"],
    ):
        assert run(*arguments).exit_code == 2
    assert log.read_text() == SESSION


def test_filters_keep_a_requests_ancestors(analyze, run, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "BATCH_ROWS", 2)
    log = save(tmp_path / "a.jsonl", SESSION)
    assert analyze(log, "--tenant", "shop", "--model", samples.SONNET)["totals"]["requests"] == 3
    late = analyze(log, "--since", "2026-03-15T12:10")
    assert (late["totals"]["requests"], late["lost"]) == (1, {"expired": 21_000})
    assert "None of the 3 requests matches" in run(log, "--upstream", "elsewhere").stdout
    assert run(log, "--csv").stdout.splitlines()[1].startswith("expired,,,1,21000,0.07245,")


def test_no_output_holds_a_prompt(run, tmp_path):
    save(tmp_path / "logs/a", f"{SESSION}{{{SECRET}\n")
    save(tmp_path / "logs/b", [samples.body(1), samples.body(2, "11:00:00"), {"messages": SECRET}])
    save(tmp_path / "logs/c", [samples.litellm(0, 0, 5000), samples.litellm(1, 0, 0, startTime=SECRET)])
    page = tmp_path / "page.html"
    outputs = [run(tmp_path / "logs", *flags).output for flags in (["--json"], ["--csv"], ["--html", page])]
    outputs.append(page.read_text())
    assert all("list-price" in text and SECRET not in text for text in outputs)


def test_figures_and_names_that_a_ledger_could_not_hold(analyze, tmp_path):
    save(tmp_path / "a", [claude(0, 0, 9000, model="m\ud83d\0", cwd="/\ud83d", diagnosis="\ud83d")])
    save(tmp_path / "b", samples.codex((1, 2**64, 0)))
    save(tmp_path / "c", [samples.opencode(0, 0, 9000, sessionID="s", modelID="m", cost=1e14)])
    save(tmp_path / "d", [samples.openrouter(0, 9000, 0) | {"cost_total": "1e14"}])
    report = analyze(tmp_path)
    assert report["totals"]["requests"] == 1
    assert {each["file"][-1] for each in report["skipped"]["named"]} == set("bcd")


def test_other_processes_find_the_same(analyze, tmp_path, monkeypatch):
    for number in range(5):  # each replays the one before
        save(tmp_path / f"{number}.jsonl", [claude(900 * at, 0, 9000 + at) for at in range(number + 1)])
    save(tmp_path / "bad lines.jsonl", SESSION + "{\n" * 1200)
    save(tmp_path / "pooled.jsonl", [samples.litellm(0, 0, 5000)])
    save(tmp_path / "unknown.jsonl", "[1]")
    save(tmp_path / "activity.csv", ACTIVITY)
    alone, read_here = analyze(tmp_path), []
    monkeypatch.setattr(workers, "WORTHWHILE_BYTES", 0)
    monkeypatch.setattr(workers, "TASK_BYTES", 2000)
    monkeypatch.setattr(workers, "TASKS_AHEAD", 1)
    monkeypatch.setattr(workers.os, "cpu_count", lambda: 2)
    monkeypatch.setattr(analysis, "opened", lambda path, advance: read_here.append(path.stem) or opened(path))
    assert analyze(tmp_path) == alone
    assert sorted(read_here) == ["activity", "pooled", "unknown"]
    assert alone["skipped"]["lines"] == 1200 and alone["lost"]["expired"]


def test_a_stray_carriage_return_far_into_a_file_ends_no_line(analyze, tmp_path):
    text = jsonl(claude(at, 1000 * at, 1000) for at in range(20)) + SESSION.replace(",", ",\r")
    assert analyze(save(tmp_path / "a", text))["skipped"]["lines"] == 0


def test_a_damaged_database_is_named(run, tmp_path):
    path = samples.opencode_database(tmp_path / "opencode.db", [samples.opencode(0, 0, 9000)], 1)
    path.write_bytes(path.read_bytes().replace(b"CREATE TABLE message", b"CREATE \xffABLE message"))
    result = run(path)
    assert result.exit_code == 2 and "opencode.db: cannot be read" in result.stderr
