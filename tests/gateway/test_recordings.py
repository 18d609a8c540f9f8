"""Real replies reach the client byte for byte with the right usage in the ledger, wherever they are split."""

import json
import random
from urllib.parse import urlsplit

import pytest

from tests.support.gateway import CHAT, chat, pool, stream
from tests.support.needs import shared
from warmlane.catalog import Catalog
from warmlane.core.outcome import Outcome
from warmlane.wire.endpoints import endpoint_of
from warmlane.wire.format import Tally
from warmlane.wire.reply import StreamReader
from warmlane.wire.unasked_usage import UsageHidingReader

COUNTS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
PATHS = {"chat": CHAT, "messages": "/v1/messages", "responses": "/v1/responses"}
ASKING = {"stream_options": {"include_usage": True}}
CAPTURES = shared("engine-captures")


def recording(path):
    data = json.loads(path.read_text())
    request, response, expected = data["request"], data["response"], data["expected"]
    body = response["body"]
    url = urlsplit(request["url"])
    provider = path.parent.name.partition("_")[0]
    counts = [expected[name] for name in ("input_total", "cache_read", "cache_write", "output")]
    # The label leaves out what the caller's own provider key was charged.
    cost = 0.0003253 if path.stem == "byok_zero_cost" else expected["reported_cost"]
    reply = (body if isinstance(body, str) else json.dumps(body)).encode()
    exchange = {"method": request["method"], "path": url.path, "query": url.query, "body": request["body"]}
    exchange |= {"status": response["status"], "type": response["content_type"], "reply": reply}
    return pytest.param(provider, exchange, counts, cost, id=f"{path.parent.name}/{path.stem}")


def capture(name, counts, asks=True):
    engine, format = name.partition(".")[0].split("-")[:2]
    streamed, failed = name.endswith(".sse"), "too-long" in name
    body = chat(stream=streamed, **(ASKING if streamed and asks and format == "chat" else {}))
    exchange = {"method": "POST", "path": PATHS.get(format, CHAT), "query": "", "body": body}
    exchange |= {"status": 400 if failed else 200, "reply": (CAPTURES / name).read_bytes()}
    exchange["type"] = "text/event-stream" if streamed else "application/json"
    return pytest.param({"llama": "llamacpp"}.get(engine, engine), exchange, counts, None, id=name)


RECORDED = [
    p for p in sorted(shared("recordings").glob("*/*.json")) if p.parent.name not in ("bedrock", "ollama")
]
EXCHANGES = [
    *map(recording, RECORDED),
    capture("llama-chat.json", [221, 208, 0, 4]),
    capture("llama-chat.sse", [221, 220, 0, 4]),
    *(
        capture(f"llama-{name}.{end}", [221, 220, 0, 4])
        for name in list(PATHS)[1:]
        for end in ("json", "sse")
    ),
    *(capture(f"vllm-{name}.{end}", [221, 208, 0, 4]) for name in PATHS for end in ("json", "sse")),
    capture("llama-chat-no-usage.sse", [221, 220, 0, 4], asks=False),
    capture("vllm-chat-no-usage.sse", [None] * 4, asks=False),
    capture("ollama-chat.json", [221, None, None, 4]),
    capture("llama-too-long.json", [None] * 4),
    capture("vllm-too-long.json", [None] * 4),
]
STREAMS = [case for case in EXCHANGES if "event-stream" in case.values[1]["type"]]


def cut(data, places):
    return [data[start:end] for start, end in zip([0, *places], [*places, len(data)], strict=True)]


@pytest.mark.parametrize(("provider", "exchange", "counts", "cost"), EXCHANGES)
async def test_through_the_gateway(gateway, scripted, provider, exchange, counts, cost):
    reply, rng = exchange["reply"], random.Random(1)
    splits = [[], *(sorted(rng.sample(range(1, len(reply)), min(n, len(reply) - 1))) for n in (1, 40))]
    headers = {"Content-Type": exchange["type"]}
    host = await scripted()
    client = await gateway(pool(provider, [host]))
    path = exchange["path"] + "?" * bool(exchange["query"]) + exchange["query"]
    for places in splits:
        host.usual = stream(*cut(reply, places), headers=headers, status=exchange["status"])
        got = await client.send(exchange["method"], path, exchange["body"], {"api-key": "k"})
        assert (got.status, got.body) == (exchange["status"], reply)
    rows = [row for row in await client.rows() if row["final"]]
    assert len(rows) == (len(splits) if exchange["method"] == "POST" else 0)
    for row in rows:
        assert [row[name] for name in COUNTS] == counts
        assert row["billed_nano_usd"] == (None if cost is None else round(cost * 1e9))
        assert (row["result"] == "error") == (exchange["status"] >= 400 or b'"error":{' in reply)


def read(kind, provider, path, chunks):
    wire, outcome = endpoint_of(path).wire, Outcome(started_at=0)
    reader = kind(
        wire, Tally(outcome, Catalog().provider(provider).reporting(wire.name)), keeps_objects=False
    )
    passed = b"".join(map(reader.feed, chunks)) + reader.finish()
    usage = outcome.usage
    return passed, [usage.input_tokens, usage.read_tokens, usage.write_tokens, usage.output_tokens]


@pytest.mark.parametrize(("provider", "exchange", "counts", "cost"), STREAMS)
def test_split_at_every_byte(provider, exchange, counts, cost):
    reply = exchange["reply"]
    assert read(StreamReader, provider, exchange["path"], cut(reply, range(1, len(reply)))) == (reply, counts)


def events(stream):
    """A chat stream, less what differs between any two replies."""
    chunks = [json.loads(line[5:]) for line in stream.splitlines() if line.startswith(b"data: {")]
    return [chunk | {"id": 0, "timings": list(chunk.get("timings", ()))} for chunk in chunks]


@pytest.mark.parametrize(("engine", "read_tokens"), [("vllm", 208), ("llama", 220)])
def test_hidden_usage_leaves_the_stream_that_the_engine_sends_unasked(engine, read_tokens):
    asked = (CAPTURES / f"{engine}-chat.sse").read_bytes()
    direct = events((CAPTURES / f"{engine}-chat-no-usage.sse").read_bytes())
    for place in range(len(asked)):
        passed, counts = read(UsageHidingReader, "openai-compatible", CHAT, cut(asked, [place]))
        assert (events(passed), counts) == (direct, [221, read_tokens, 0, 4])
        assert passed.endswith(b"\n\ndata: [DONE]\n\n")


async def test_openai_streams_lose_the_null_usage_that_asking_adds(gateway, scripted):
    reply = json.loads(shared("recordings/openai_chat/stream_read.json").read_text())["response"][
        "body"
    ].encode()
    host = await scripted(stream(*cut(reply, [100, 700])))
    client = await gateway(pool("openai", [host]))
    got = await client.post(chat(stream=True, stream_options={"include_obfuscation": True}))
    assert host.seen[0].json["stream_options"] == {"include_obfuscation": True, "include_usage": True}
    expected = [
        {k: v for k, v in chunk.items() if k != "usage"} for chunk in events(reply) if chunk["choices"]
    ]
    assert events(got.body) == expected
    assert (await client.rows())[0]["cache_read_tokens"] == 4480
