"""Reading replies: how they are cut changes nothing, and hiding the usage changes nothing else."""

import json
import re
from itertools import pairwise
from random import Random
from unittest.mock import patch

from fuzz.oracles import assert_storable, parsed
from warmlane.core.contract import Reporting
from warmlane.core.money import Rates
from warmlane.core.outcome import Outcome
from warmlane.core.settle import row
from warmlane.wire import reply
from warmlane.wire.endpoints import FORMATS, endpoint_of
from warmlane.wire.format import Tally
from warmlane.wire.reply import ObjectReader, StreamReader, WholeReader
from warmlane.wire.unasked_usage import LAST_CHUNK_FIELDS, UsageHidingReader

DETAILS = {"cached_tokens": 64, "cache_write_tokens": 8, "cache_write_tokens_details": {"ttl_12h_tokens": 8}}
CHAT_USAGE = {"prompt_tokens": 99, "completion_tokens": 4, "prompt_tokens_details": DETAILS, "cost": 0.01}
CHAT_USAGE |= {"completion_tokens_details": {"reasoning_tokens": 2}}
BYOK = {"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.1}}
ROUTED = {"provider": "A", "openrouter_metadata": {"endpoints": {"available": [{"selected": True}]}}}
CHAT = [
    {"model": "m", "choices": [{"index": 0, "delta": {"content": "a"}}], "usage": None, "obfuscation": "x"},
    {"usage": None, "choices": [{"delta": {"reasoning_details": [{"signature": "s"}]}}], **ROUTED},
    {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": None},
    {"choices": [], "usage": CHAT_USAGE, "system_fingerprint": "f", "timings": {"cache_n": 64}},
]
PASS = {"input_tokens": 3, "cache_read_input_tokens": 64, "cache_creation_input_tokens": 8}
PASS |= {"output_tokens": 1, "cache_creation": {"ephemeral_1h_input_tokens": 8}, "service_tier": "standard"}
MESSAGE = {"id": "m", "model": "m", "usage": PASS, "diagnostics": {"cache_miss_reason": {"type": "t"}}}
MESSAGES = [
    {"type": "message_start", "message": MESSAGE},
    {"type": "content_block_delta", "delta": {"signature": "s"}},
    {"type": "message_delta", "delta": {"container": {"id": "c"}}, "usage": {"iterations": [PASS, PASS]}},
    {"type": "error", "error": {"type": "overloaded_error"}},
]
RESPONSE = {"id": "r", "output": [{"id": "i", "encrypted_content": "e"}], "service_tier": "flex"}
RESPONSE["usage"] = {"input_tokens": 99, "input_tokens_details": DETAILS, "cost_in_usd_ticks": 9}
RESPONSES = [{"type": "response.output_text.delta"}, {"type": "response.completed", "response": RESPONSE}]
COUNTS = {"promptTokenCount": 99, "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 9}]}
GEMINI = [
    {"candidates": [{"content": {"parts": [{"thoughtSignature": "s"}]}}], "usageMetadata": COUNTS},
    {"usageMetadata": COUNTS | {"thoughtsTokenCount": 2}, "modelVersion": "m"},
    {"usageMetadata": COUNTS | {"cachedContentTokenCount": 64, "trafficType": "ON_DEMAND"}},
]
ERROR = {"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": [{"retryDelay": "4s"}]}}
OBJECT = {"name": "cachedContents/c", "usageMetadata": {"totalTokenCount": 99}, "file": {"name": "f"}}
GROQ = {"choices": [{"finish_reason": "stop"}], "x_groq": {"usage": CHAT_USAGE | BYOK}}


def stream(events, end="\n\n", separators=(",", ":")):
    return "".join(f"data: {json.dumps(event, separators=separators)}{end}" for event in events).encode()


SEEDS = [
    stream(CHAT) + b"data: [DONE]\n\n",
    b": wait\r\n\r\n" + stream([*CHAT, GROQ], "\r\n\r\n", (", ", ": ")),
    stream(MESSAGES).replace(b"data:", b"event: any\ndata:"),
    stream(RESPONSES),
    stream([*GEMINI, ERROR], "\r\n\r\n"),
    *(json.dumps(whole).encode() for whole in (CHAT[-1], MESSAGE, RESPONSE, GEMINI, ERROR, OBJECT)),
]
WIRES = [*FORMATS.values(), endpoint_of("/cachedContents").wire]
REPORTINGS = [
    Reporting(),
    Reporting(reads="always", input_includes_cache=False, reasoning_outside_output=True),
    Reporting(reads="never", input_includes_cache=True, states_cost=False),
]
RATES = Rates(input=150, output=600, cache_read=15, cache_write=187, cache_write_long=300)
HELD_BYTES = 64


def check(data):
    random = Random(data)
    reporting = random.choice(REPORTINGS)
    places = sorted(random.choices(range(len(data) + 1), k=random.choice((1, 5, 50))))
    by_line = [found.end() for found in re.finditer(rb"[\r\n]", data)]
    cuttings = [_cut(data, places), _cut(data, by_line)]
    cases = [(kind, wire) for kind in (StreamReader, WholeReader) for wire in WIRES]
    for kind, wire in [*random.sample(cases, 5), (UsageHidingReader, FORMATS["chat"])]:
        passed, tally = _read(kind, wire, reporting, [data])
        for chunks in cuttings:
            again, other = _read(kind, wire, reporting, chunks)
            assert (again, other.outcome, other.made) == (passed, tally.outcome, tally.made)
        assert_storable(row("id", 1, "request", (None, wire.name, "m", "p", "u"), tally.outcome, RATES))
        assert (tally.outcome.retry_after_s or 0) < 2**53
        if kind is UsageHidingReader:
            assert tally.outcome == _read(StreamReader, wire, reporting, [data])[1].outcome
            _assert_only_usage_is_gone(_events(data), _events(passed))
        else:
            assert passed == data
    _assert_bounded(random.choice((StreamReader, WholeReader, UsageHidingReader)), data)
    relayed = ObjectReader([])
    assert b"".join(map(relayed.feed, cuttings[0])) + relayed.finish() == data


def _cut(data, places):
    return [data[start:end] for start, end in pairwise([0, *places, len(data)]) if start < end]


def _read(kind, wire, reporting, chunks):
    reader = kind(wire, tally := Tally(Outcome(started_at=0), reporting), keeps_objects=True)
    return b"".join(map(reader.feed, chunks)) + reader.finish(), tally


def _events(data):
    """Each event's data, as a value where it is JSON."""
    blocks = [re.split(rb"\r\n|\r|\n", block) for block in re.split(rb"\n\r?\n", data)]
    payloads = [b"\n".join(line[5:] for line in lines if line.startswith(b"data:")) for lines in blocks]
    return [parsed(payload) for payload in payloads if payload]


def _assert_only_usage_is_gone(sent, passed):
    def plain(event):
        gone = [*LAST_CHUNK_FIELDS, *["usage"] * (event.get("usage") is None)]
        return {key: value for key, value in event.items() if key not in gone}

    left = [plain(event) for event in passed if isinstance(event, dict)]
    for event in [plain(event) for event in sent if isinstance(event, dict)]:
        if left and left[0] == event:
            del left[0]
        else:
            said = re.search(r'"(content|finish_reason)": "\w', json.dumps(event.get("choices")))
            assert event.get("usage") and not said and "error" not in event, "an event was lost or changed"
    assert not left


def _assert_bounded(kind, data):
    with patch.object(reply, "MAX_HELD_BYTES", HELD_BYTES):
        reader = kind(FORMATS["chat"], Tally(Outcome(started_at=0), Reporting()), keeps_objects=True)
        for chunk in _cut(data, range(0, len(data), HELD_BYTES)):
            reader.feed(chunk)
            held = [len(each) for each in vars(reader).values() if isinstance(each, bytes | bytearray)]
            assert max(held) <= 2 * HELD_BYTES
        reader.finish()
