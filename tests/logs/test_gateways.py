import json

import pytest

from tests.logs import samples
from tests.logs.samples import body, litellm, openrouter, save, spend_row, table
from warmlane.logs import analysis

PAYLOADS = [
    litellm(0, 0, 20_000),
    litellm(30, 20_000, 1000),
    litellm(40, 20_000, 1000, cache_hit=True),
    litellm(60, 0, 22_000, deployment="west"),
]
ROWS = [spend_row(payload) for payload in reversed(PAYLOADS)]


@pytest.mark.parametrize(
    "content",
    [PAYLOADS, ROWS, json.dumps(ROWS, indent=1), json.dumps({"data": ROWS}), table(ROWS)],
    ids=range(5),
)
def test_litellm_shows_lost_affinity(analyze, tmp_path, content):
    report = analyze(save(tmp_path / "log", content))
    assert (report["counts"], report["lost"]) == ((3, 63_000, 20_000, 43_000, 300), {"rerouted": 21_000})
    assert report["totals"]["billed_usd"] is None  # its `spend` comes from a price list
    assert report["by_tenant"][0]["tenant"] == "search"


def test_litellm_sessions_that_it_made_up_are_ignored(analyze, tmp_path):
    report = analyze(save(tmp_path / "log", [row | {"session_id": row["request_id"]} for row in ROWS]))
    assert report["lost"] == {"rerouted": 21_000}
    assert report["sources"][0]["evidence"] == {"guessed": 3}


def test_litellm_prices_a_model_that_we_cannot(analyze, tmp_path):
    payload = litellm(0, 0, 2000, model="house-model", custom_llm_provider="hosted_vllm")
    assert analyze(save(tmp_path / "log", [payload]))["totals"]["cost_usd"] == 0.5


def test_litellm_bodies_locate_a_change_even_newest_first(analyze, tmp_path, monkeypatch):
    sent = [(0, 0, 4000, body(1)), (9, 4000, 400, body(2)), (20, 0, 4800, body(3, "10:05:00"))]
    rows = [litellm(*counts, proxy_server_request=json.dumps(request)) for *counts, request in reversed(sent)]
    report = analyze(path := save(tmp_path / "log", rows))
    assert (report["misses"][0]["cause"], list(report["lost"])) == ("system_changed", ["clock_time"])
    monkeypatch.setattr(analysis, "HELD_BYTES", 0)
    assert analyze(path)["sources"][0]["evidence"] == {"bodies": 1, "unordered": 2}


def test_openrouter_has_real_charges_and_hosts(analyze, tmp_path):
    save(tmp_path / "march.csv", table(samples.activity()))
    save(tmp_path / "overlap.csv", table(samples.activity()[:2]))
    report = analyze(tmp_path)
    assert (report["counts"], report["lost"]) == ((3, 63_000, 20_000, None, 300), {"rerouted": 21_000})
    totals = report["totals"]
    assert (totals["billed_usd"], totals["no_cache_cost_usd"]) == pytest.approx((0.045, 0.063))
    assert not any("list-price" in note for note in report["notes"])


def test_unrelated_requests_with_no_session_lose_nothing(analyze, tmp_path):
    rows = [openrouter(at, 9000 + at * 37 % 900, 2048) for at in range(40)]
    assert analyze(save(tmp_path / "a.csv", table(rows)))["lost"] == {}


def test_bodies_with_no_reply_are_imagined(analyze, tmp_path):
    report = analyze(save(tmp_path / "a", [body(1), {"body": body(2)}, body(3, "10:05:00")]))
    requests, tokens, read, written, output = report["counts"]
    assert (requests, output, read + written) == (3, None, tokens)
    assert 0.25 < read / tokens < 0.35
    assert report["misses"][0]["places"][0]["location"] == "system"
    assert any("no replies" in note for note in report["notes"])

    timed = [{"timestamp": samples.START + 900 * n, "body": body(n)} for n in (1, 2)]
    assert list(analyze(save(tmp_path / "b", timed))["lost"]) == ["expired"]


def test_claude_codes_raw_bodies_take_the_place_of_its_transcript(analyze, tmp_path):
    lines, index = [samples.claude(1, 0, 4000), samples.claude(9, 0, 4400)], []
    save(tmp_path / "s1.jsonl", lines)
    for n, (line, request) in enumerate(zip(lines, (body(1), body(2, "10:05:00")), strict=True)):
        files = {"request_file": f"{9 - n}.request.json", "response_file": f"{n}.response.json"}
        save(tmp_path / "raw" / files["request_file"], json.dumps(request))
        save(tmp_path / "raw" / files["response_file"], json.dumps(line["message"]))
        index.append({"timestamp": line["timestamp"], "message_id": line["message"]["id"], **files})
    save(tmp_path / "raw/index.jsonl", index)
    report = analyze(tmp_path)
    assert (report["counts"], list(report["lost"])) == ((2, 8400, 0, 8400, 200), ["clock_time"])
    assert report["skipped"]["named"] == []
