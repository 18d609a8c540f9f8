import json

import pytest

from tests.logs import samples
from tests.logs.samples import claude, claude_line, codex, gemini, opencode, save


def test_claude_code_prices_each_lifetime_and_an_expiry(analyze, tmp_path):
    report = analyze(save(tmp_path / "a.jsonl", samples.claude_session()))
    assert report["counts"] == (3, 63_000, 20_000, 43_000, 300)
    assert report["totals"]["cost_usd"] == pytest.approx((43_000 * 3.75 + 20_000 * 0.3 + 300 * 15) / 1e6)
    assert report["lost"] == {"expired": 21_000}
    assert report["totals"]["lost_usd"] == pytest.approx(21_000 * (3.75 - 0.3) / 1e6)
    assert report["opt_in_savings_usd"]["keep_alive"] > 0

    long = [claude(0, 0, 20_000, ttl="1h"), claude(10, 20_000, 0), claude(900, 0, 21_000, ttl="1h")]
    report = analyze(save(tmp_path / "b.jsonl", long))
    assert report["totals"]["cost_usd"] == pytest.approx((41_000 * 6 + 20_000 * 0.3 + 300 * 15) / 1e6)
    assert report["lost"] == {"unknown": 20_000}  # the hour had not passed


def test_claude_code_counts_each_reply_once(analyze, tmp_path):
    first, second = claude(1, 0, 20_000, output=90), claude(30, 20_000, 1000)
    made_up = claude(31, 0, 0, model="<synthetic>")
    save(tmp_path / "s1.jsonl", [claude(1, 0, 20_000, output=1), first, first, second, made_up])
    # A fork replays replies, some with their counts zeroed, and is then compared with them.
    fork = [claude(1, 0, 0, output=0), second, claude(2000, 0, 22_000)]
    save(tmp_path / "s2.jsonl", [line | {"sessionId": "s2"} for line in fork])
    report = analyze(tmp_path)
    assert report["counts"] == (3, 63_000, 20_000, 43_000, 290)
    assert report["lost"] == {"expired": 21_000}
    assert report["skipped"]["named"] == []


@pytest.mark.parametrize(
    ("between", "last", "lost"),
    [
        (
            [claude_line("system", 40, subtype="compact_boundary")],
            claude(50, 9000, 3000),
            {"compaction": 3000},
        ),
        ([claude_line("user", 40, isCompactSummary=True)], claude(50, 9000, 3000), {"compaction": 3000}),
        ([], claude(50, 0, 52_000, model="claude-opus-4-6"), {"model": 51_000}),
        ([], claude(50, 0, 52_000, diagnosis="tools_changed"), {"tools_changed": 51_000}),
        ([], claude(50, 9000, 43_000), {"unknown": 42_000}),
        ([], claude(50, 9000, 36_000), {"unknown": 36_000}),  # old tool results were cleared
        ([], claude(50, 40_000, 500), {}),  # rewound
        ([claude(40, 0, 5000, model="claude-haiku-4-5")], claude(50, 51_000, 900), {}),
        ([claude(40, 0, 3000)], claude(900, 0, 52_000), {"expired": 51_000}),
        ([claude(40, 51_000, 700)], claude(50, 51_000, 900), {}),  # a side request on the same prefix
        ([claude(40, 0, 51_500, isSidechain=True, agentId="a")], claude(50, 51_000, 900), {}),
    ],
)
def test_a_request_is_compared_with_its_own_ancestor(analyze, tmp_path, between, last, lost):
    lines = [claude(1, 0, 50_000), claude(30, 50_000, 1000), *between, last]
    assert analyze(save(tmp_path / "a.jsonl", lines))["lost"] == lost


def test_codex(analyze, tmp_path):
    steps = (1, 12_800, 0), (9, 25_600, 12_800), (9000, 26_880, 0), (9010, 25_600, 0), "compacted"
    report = analyze(save(tmp_path / "rollout.jsonl", codex(*steps, (9020, 6400, 3840))))
    assert report["counts"] == (5, 97_280, 16_640, 0, 250)
    assert report["lost"] == {"expired": 25_600, "compaction": 25_600 + 2560}
    assert report["by_tenant"][0]["tenant"] == "shop"


def test_a_codex_fork_does_not_repeat_its_parent(analyze, tmp_path):
    steps = (1, 12_800, 0), (9, 14_080, 12_800)
    save(tmp_path / "parent.jsonl", codex(*steps))
    save(tmp_path / "replays.jsonl", codex(*steps, (20, 15_000, 14_080), session="t2", forked_from_id="t1"))
    meta, turn, *events = codex(steps[1], (30, 16_000, 14_080), session="t3", forked_from_id="t2")
    save(tmp_path / "inherits.jsonl", [meta, events[3], *events[5:], turn])
    assert analyze(tmp_path)["counts"][:2] == (4, 57_880)


@pytest.mark.parametrize("version", [0, 1, 2])
def test_opencode(analyze, home, version):
    folder = home / ".local/share/opencode"
    messages = [
        opencode(0, 0, 0, role="user", summary={"diffs": []}, tokens=None),
        opencode(1, 0, 20_000),
        opencode(900, 0, 21_000),
        opencode(910, 0, 0, role="compaction", tokens=None)
        if version == 2
        else opencode(905, 0, 0, tokens=None),
        opencode(920, 21_000, 500, summary=version < 2) if version < 2 else opencode(0, 0, 0, tokens=None),
        opencode(930, 4000, 2000),
    ]
    if version:
        samples.opencode_database(folder / "opencode.db", messages, version)
    for number, message in enumerate([] if version else reversed(messages)):
        text = json.dumps(message | {"id": number, "sessionID": "s1"}, indent=2)
        save(folder / f"storage/message/s1/msg_{number}.json", text)
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    report = analyze()
    assert report["counts"] == (
        (3, 47_015, 4000, 43_000, 300) if version == 2 else (4, 68_520, 25_000, 43_500, 400)
    )
    assert report["lost"] == {"expired": 20_000, "compaction": 2005}
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("suffix", ["json", "jsonl"])
def test_gemini_cli(analyze, home, suffix):
    head, replies = {"sessionId": "s1", "projectHash": "ab"}, [gemini(1, 20_000, 0), gemini(900, 21_000, 0)]
    lines = [head, replies[0] | {"tokens": None}, *replies, replies[1], {"$set": {"lastUpdated": "now"}}]
    document = json.dumps(head | {"messages": [{"type": "user", "content": "hi"}, *replies]}, indent=2)
    save(home / f".gemini/tmp/ab/chats/session-1.{suffix}", document if suffix == "json" else lines)
    report = analyze()
    assert (report["counts"], report["lost"]) == ((2, 41_000, 0, 0, 200), {"expired": 20_000})


def test_the_usual_folders_and_their_variables(analyze, home, tmp_path, monkeypatch):
    assert str(home / ".claude/projects") in analyze()["notes"][0]
    save(home / ".claude/projects/shop/s1/subagents/agent-a.jsonl", [claude(1, 0, 1000)])
    save(home / ".config/claude/projects/shop/s2.jsonl", [claude(2, 0, 2000)])
    save(home / ".codex/archived_sessions/rollout-1.jsonl", codex((1, 4000, 0)))
    assert analyze()["totals"]["input_tokens"] == 7000
    save(tmp_path / "claude/projects/shop/s3.jsonl", [claude(3, 0, 10_000)])
    save(tmp_path / "codex/sessions/2026/03/15/rollout-2.jsonl", codex((1, 20_000, 0)))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "claude"))
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "codex"))
    assert analyze()["totals"]["input_tokens"] == 30_000


def test_claude_codes_fast_mode_has_its_own_price(analyze, tmp_path):
    line = claude(0, 0, 20_000, model="claude-opus-5")
    usual = analyze(save(tmp_path / "a.jsonl", [line]))["totals"]["cost_usd"]
    line["message"]["usage"]["speed"] = "fast"
    assert analyze(save(tmp_path / "b.jsonl", [line]))["totals"]["cost_usd"] == pytest.approx(2 * usual)
