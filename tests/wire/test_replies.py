import pytest

from fuzz.replies import CHAT, stream
from warmlane.core.contract import Reporting
from warmlane.core.outcome import Outcome
from warmlane.wire import reply
from warmlane.wire.endpoints import FORMATS
from warmlane.wire.format import MAX_COUNTS, Tally
from warmlane.wire.objects import id_key
from warmlane.wire.reply import StreamReader, WholeReader
from warmlane.wire.unasked_usage import UsageHidingReader


def read(format, data, kind=StreamReader, size=None):
    reader = kind(FORMATS[format], tally := Tally(Outcome(started_at=0), Reporting()), keeps_objects=True)
    chunks = [data[start : start + size] for start in range(0, len(data), size)] if size else [data]
    return b"".join(map(reader.feed, chunks)) + reader.finish(), tally


def test_geminis_counts_do_not_depend_on_the_cuts():
    counts = [{"promptTokenCount": 9, "thoughtsTokenCount": 2}, {"promptTokenCount": 9}]
    data = stream([{"usageMetadata": each} for each in counts], "\r\n\r\n")
    assert read("gemini", data)[1].outcome == read("gemini", data, size=1)[1].outcome


def test_a_spare_blank_line_does_not_make_hiding_depend_on_the_cuts():
    data = stream(CHAT[2:], "\n\n\n")
    [passed] = {read("chat", data, UsageHidingReader, size)[0] for size in range(1, len(data))}
    assert b'"system_fingerprint":"f"' in passed and b"usage" not in passed


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_only_the_chunks_own_null_usage_is_hidden(separators):
    chunk = {"choices": [], "extra": {"a": 1, "usage": None}}
    data = stream([chunk | {"usage": None}], separators=separators)
    assert read("chat", data, UsageHidingReader)[0] == stream([chunk], separators=separators)


@pytest.mark.parametrize("odd", [b'"\\ud83d"', b'"\xff"', b"-Infinity"])
def test_loose_json_does_not_cost_the_usage(odd):
    data = b'{"choices":[%s],"usage":{"prompt_tokens":9}}' % odd
    assert read("chat", data, WholeReader)[1].outcome.usage.input_tokens == 9


def test_what_a_ledger_could_not_hold_is_unknown():
    error = {"details": [{"retryDelay": "9" * 400 + "s"}]}
    data = stream([{"model": "a\0", "provider": "\ud83d", "usage": {"cost": 1e14}, "error": error}])
    outcome = read("chat", data)[1].outcome
    assert {outcome.served_model, outcome.served_by, outcome.usage.stated_usd, outcome.retry_after_s} == {
        None
    }


def test_an_endless_stream_fills_no_memory(monkeypatch):
    monkeypatch.setattr(reply, "MAX_OBJECTS", 50)
    tally = read("responses", stream({"response": {"id": f"r{n}", "usage": {n: 1}}} for n in range(500)))[1]
    assert len(tally.made) == 50 and len(tally.counts) <= MAX_COUNTS + 1


def test_a_message_may_hold_a_thread_and_be_fast():
    usage = {"input_tokens": 9, "service_tier": "standard", "speed": "fast"}
    tally = read("messages", stream([{"message": {"id": "msg_1", "usage": usage}}]))[1]
    assert (tally.made, tally.outcome.service_tier) == ([id_key("msg_1")], "fast")


def test_vertex_names_its_tier_as_traffic():
    data = stream([{"usageMetadata": {"promptTokenCount": 9, "trafficType": "ON_DEMAND_FLEX"}}])
    assert read("gemini", data)[1].outcome.service_tier == "flex"


def test_anthropics_timeout_stands_for_504():
    data = stream([{"type": "error", "error": {"type": "timeout_error"}}])
    assert read("messages", data)[1].outcome.error_status == 504


def test_passes_that_leave_out_the_lifetimes_keep_those_of_the_first_event():
    counts = {"input_tokens": 1, "cache_creation_input_tokens": 8}
    start = {"message": {"usage": counts | {"cache_creation": {"ephemeral_1h_input_tokens": 8}}}}
    usage = read("messages", stream([start, {"usage": {"iterations": [counts, counts]}}]))[1].outcome.usage
    assert (usage.input_tokens, usage.write_tokens, usage.long_write_tokens) == (18, 16, 8)


def test_hiding_a_null_never_uncovers_a_repeated_key():
    data = b'data: {"choices":[1],"usage":7,"usage":null}\n\n'
    assert read("chat", data, UsageHidingReader)[0] == data
