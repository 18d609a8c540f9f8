import bz2
import gzip
import json
import lzma

import pytest

from tests.ledger.samples import NOON, attempt
from tests.replay.samples import chat, mooncake, session, write
from warmlane.core.errors import InputError
from warmlane.ledger import Ledger, Selection
from warmlane.replay.engine import Cache
from warmlane.replay.files import read_trace
from warmlane.replay.ledger import read_ledger


def reuse(turns):
    """The tokens of each prompt that an earlier one had."""
    cache, found = Cache(10**9), []
    for each in turns:
        found.append(cache.match(each))
        cache.pin(each)
    return found


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress,
        lzma.compress,
        bz2.compress,
        lambda data: data.decode().replace("\n", "\r\n\r\n").encode("utf-16"),
        lambda data: json.dumps(list(map(json.loads, data.splitlines())), indent=2).encode(),
    ],
)
@pytest.mark.parametrize("lines", [chat(3), [session(), session(3)]])
def test_other_spellings_of_a_file_read_alike(tmp_path, saved, lines):
    plain = write(tmp_path / "plain", lines)
    (other := tmp_path / "other").write_bytes(saved(plain.read_bytes()))
    assert read_trace(other).requests == read_trace(plain).requests
    assert read_trace(other).trace() == read_trace(plain).trace()


def test_mooncake_ids_of_any_size_match_only_as_a_prefix(tmp_path):
    lines = [mooncake(0, [2**64 - 1, -5]), mooncake(1, [2**64 - 1, -5, -5]), mooncake(2, [7, -5])]
    turns = read_trace(write(tmp_path / "t", lines)).trace().turns
    assert reuse(turns) == [0, 1024, 0]
    assert len({each for turn in turns for each in turn.ids}) == 5


def test_sessions_share_their_tools_and_nothing_else(tmp_path):
    first, second = read_trace(write(tmp_path / "t", [session(2), session(2)])).trace().sessions
    assert reuse(first + second) == [0, 6400, 640, 6400]


def test_hash_ids_read_as_hash_runs_and_subagents_are_billed(tmp_path):
    inner = {"t": 2, "in": 320, "out": 1, "hash_ids": [1, 2, 3, 9, 10]}
    line = session(1)
    line["requests"].append({"t": 30, "type": "subagent", "requests": [inner]})
    last = read_trace(write(tmp_path / "t", [line])).requests[-1]
    assert (last.at, last.runs) == (32, [range(1, 4), range(9, 11)])


@pytest.mark.parametrize(
    ("good", "bad", "cause"),
    [
        (mooncake(0, [1]), '{"timestamp": 1,', "not valid JSON"),
        (mooncake(0, [1]), {"timestamp": 1}, "missing required field `input_length`"),
        (mooncake(0, [1]), mooncake(float("nan"), [1]), r"\$.timestamp"),
        (mooncake(0, [1]), mooncake(1, []), r"\$.input_length"),
        (mooncake(0, [1]), mooncake(1, [1]) | {"input_length": 513}, "1 hash_ids, where .* needs 2"),
        (session(), mooncake(0, [1]), "missing required field `requests`"),
        (session(), {"requests": [{"t": 0, "in": 5, "out": 1}]}, r"hash_runs.*requests\[0\]"),
        (session(), {"requests": [{"t": 0, "in": 200, "out": 1, "hash_ids": [1, 2, 1]}]}, "occurs twice"),
        (session(), session() | {"block_size": 512}, "check `block_size`"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(tmp_path, good, bad, cause):
    (path := tmp_path / "t.jsonl").write_text(
        f"{json.dumps(good)}\n\n{bad if isinstance(bad, str) else json.dumps(bad)}\n"
    )
    with pytest.raises(InputError, match=f"t.jsonl:3: .*{cause}"):
        read_trace(path)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\n", "no requests"),
        (b'{"role": "user"}', "t:1: neither a Mooncake request"),
        (gzip.compress(json.dumps(session()).encode())[:-20], "cannot read"),
        (None, "No such file"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, data, cause):
    if data:
        (tmp_path / "t").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        read_trace(tmp_path / "t")


def rebuilt(tmp_path, *rows, **filters):
    ledger = Ledger(str(path := tmp_path / "ledger.db"))
    for n, (tokens, read, changes) in enumerate(rows):
        counts = {"input_tokens": tokens, "cache_read_tokens": read}
        ledger.append(attempt(request_id=str(n), started_at=NOON + n, **counts | changes))
    ledger.close()
    return read_ledger(path, Selection(**filters)).trace().turns


def test_a_ledger_s_interleaved_conversations_are_told_apart(tmp_path):
    a, b, a2, b2 = turns = rebuilt(tmp_path, (6400, 0, {}), (9600, 0, {}), (7000, 6400, {}), (9900, 9600, {}))
    assert reuse(turns) == [0, 0, 6400, 9600]
    assert a.ids[0] == a2.ids[0] != b.ids[0] == b2.ids[0]
    assert [each.ends[-1] for each in turns] == [6400, 9600, 7000, 9900]


@pytest.mark.parametrize(
    ("read", "changes", "shared"),
    [
        (0, {"cause": "rerouted", "ancestor_id": "0", "lost_tokens": 6400}, 6400),
        (640, {"cause": "history_changed", "ancestor_id": "0", "lost_tokens": 5760}, 640),
        (None, {"predicted_read_tokens": 3200}, 3200),
        (6400, {"tenant": "other"}, 0),
        (6400, {"model": "other"}, 0),
    ],
)
def test_a_ledger_s_misses_are_shared_if_a_policy_could_have_saved_them(tmp_path, read, changes, shared):
    assert reuse(rebuilt(tmp_path, (6400, 0, {}), (7000, read, changes))) == [0, shared]


def test_only_answered_requests_count_and_from_when_they_arrived(tmp_path):
    left_out = (
        {"kind": "ping"},
        {"result": "error"},
        {"final": False},
        {"input_tokens": None},
        {"tenant": "b"},
    )
    rows = [(100, 0, {"tenant": "a"} | each) for each in ({"held_s": 4}, *left_out)]
    assert [each.at for each in rebuilt(tmp_path, *rows, tenant="a")] == [NOON - 4]
