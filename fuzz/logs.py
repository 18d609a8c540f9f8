"""The log readers: any file gives rows that a ledger takes, or reasons that quote no prompt."""

import gzip
import json
import sqlite3
from contextlib import closing
from random import Random

from msgspec.structs import replace

from fuzz.bodies import CHAT, GEMINI, RESPONSES
from fuzz.oracles import assert_storable, saved
from tests.logs import samples
from tests.logs.samples import SECRET, jsonl, table
from warmlane.ledger import Selection
from warmlane.logs.analysis import Analysis
from warmlane.logs.hosts import Hosts
from warmlane.logs.skipped import Skipped

LITELLM = [samples.litellm(0, 0, 5000), samples.litellm(30, 5000, 100), samples.litellm(900, 0, 5200)]
REPLY = {"usage": {"prompt_tokens": 2000, "prompt_tokens_details": {"cached_tokens": 0}}}
SESSION = {"sessionId": "s", "projectHash": "p"}
TEXTS = [
    jsonl([*samples.claude_session(), samples.claude(950, 0, 9000, ttl="1h", diagnosis="tools_changed")]),
    jsonl(samples.codex((1, 9000, 0), (30, 9500, 8960), "compacted", (60, 3000, 0))),
    jsonl([SESSION, samples.gemini(0, 9000, 0), {"$set": {"messages": [samples.gemini(9, 9500, 8000)]}}]),
    json.dumps(SESSION | {"messages": [samples.gemini(0, 9000, 0)]}, indent=1),
    jsonl(samples.opencode(at, 0, 9000, sessionID="s", summary=at == 9) for at in (0, 9, 900)),
    jsonl(LITELLM),
    json.dumps({"data": [samples.spend_row(each) | {"proxy_server_request": CHAT} for each in LITELLM[:2]]}),
    table(list(map(samples.spend_row, LITELLM))),
    table(samples.activity(), ";"),
    jsonl(samples.activity()),
    jsonl(samples.body(turns, f"10:0{turns}:00") | {"system": f"At 10:0{turns}."} for turns in (1, 2)),
    jsonl({"time": samples.stamp(at), "body": CHAT | {"n": at}, "response": REPLY} for at in (0, 9)),
    jsonl([RESPONSES, {"url": "/models/gemini-2.5-flash:generateContent", "request": GEMINI}]),
]
SEEDS = [text.encode() for text in TEXTS]

_hosts = Hosts()


def check(data):
    rows = _check_file(data)
    if b"providerID" in data:
        _check_file(_as_database(data))
    if data.startswith(b"{") and len(data) % 4 == 0:
        assert list(map(_essence, _check_file(gzip.compress(data, 1)))) == list(map(_essence, rows))


def _check_file(data):
    rows, skipped = [], Skipped()
    analysis = Analysis(rows.append, _hosts, Selection(), skipped)
    analysis.read([saved(data)], lambda size: None)
    analysis.finish()
    for attempt in rows:
        assert_storable(attempt)
    assert SECRET not in repr(skipped)
    return rows


def _as_database(data):
    """opencode's, with a row for each line, and perhaps a few damaged bytes."""
    random, lines = Random(data), [[line.decode(errors="replace")] for line in data.splitlines()]
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("PRAGMA page_size = 512")
        for name in ("message", "session_message"):
            database.execute(f"CREATE TABLE {name} (session_id, type, time_created, data)")
            database.executemany(f"INSERT INTO {name} VALUES ('s', 'assistant', 1.8e12, ?)", lines)
        file = bytearray(database.serialize())
    for place in random.choices(range(len(file)), k=random.choice((0, 0, 8))):
        file[place] = random.randrange(256)
    return file


def _essence(attempt):
    return replace(attempt, request_id="", ancestor_id=None)
