import asyncio
import gzip
import json
import ssl
import sys
import zlib
from importlib import import_module

import aiohttp
import brotli
import pytest
import trustme
from aiohttp import web

from tests.support.gateway import CHAT, USAGE, answer, chat, hang_up, pool, stream
from warmlane.net.urls import joined

zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress, "zstd": zstd.compress}
USAGE_EVENT = b"data: " + json.dumps({"choices": [], "usage": USAGE}).encode() + b"\n\n"
TOKEN_EVENT = b'data: {"choices":[{"delta":{"content":"a"}}]}\n\n'


@pytest.mark.parametrize(
    "body",
    [
        b'{ "zeta":1.50, "model" : "m",\n"messages":[{"content":"caf\\u00e9 \\/","role":"user","x":[]}] }\n',
        b'{"model":"m","messages":[{"role":"user","content":"half an emoji \\ud83d"}]}',
        b'{"model":"m","temperature":NaN,"top_k":-Infinity,"messages":[]}',
        b'\xef\xbb\xbf{"model":"m","messages":[]}',
        b'{"model":"m","messages":[{"role":"user","content":"latin \xe9"}],"seed":1e999}',
        b'{"model":"m","messages":[1,null,{"content":{"a":1}}],"tools":7}',
        b'{"model":7,"messages":"text","messages":{}}',
        b"{}",
    ],
)
async def test_bodies_leave_as_they_came(gateway, scripted, body):
    host = await scripted()
    client = await gateway(pool("vllm", [host]))
    assert (await client.post(body)).status == 200
    assert host.seen[0].body == body


async def test_headers_and_query_pass_both_ways(gateway, scripted):
    host = await scripted(answer({}, headers={"x-request-id": "r1", "x-ratelimit-remaining-tokens": "5"}))
    client = await gateway(pool("vllm", [host]))
    sent = {
        "anthropic-beta": "a,b",
        "session_id": "s",
        "Authorization": "Bearer k",
        "Connection": "x-hop",
        "x-hop": "1",
    }
    reply = await client.post(chat(), CHAT + "?beta=true&q=a%2Fb", sent)
    seen = host.seen[0]
    assert seen.path == CHAT + "?beta=true&q=a%2Fb"
    assert [seen.headers.get(name) for name in sent] == ["a,b", "s", "Bearer k", None, None]
    assert "Accept-Encoding" not in seen.headers
    assert (reply.headers["x-request-id"], reply.headers["x-ratelimit-remaining-tokens"]) == ("r1", "5")
    assert reply.headers["x-warmlane-request-id"] == (await client.rows())[0]["request_id"]


@pytest.mark.parametrize("status", [307, 400, 401, 429, 529])
async def test_upstream_errors_and_redirects_reach_the_client_untouched(gateway, scripted, status):
    headers = {"Retry-After": "7", "Location": "/elsewhere"}
    host = await scripted(answer(b"<html>no</html>", status, headers))
    reply = await (await gateway(pool("vllm", [host]))).post(chat())
    assert (reply.status, reply.body, reply.headers["Retry-After"]) == (status, b"<html>no</html>", "7")
    assert len(host.seen) == 1


async def test_pings_arrive_before_the_reply_goes_on(gateway, scripted):
    go_on = asyncio.Event()
    host = await scripted(stream(b": ping\n\n", go_on, TOKEN_EVENT))
    client = await gateway(pool("vllm", [host]))
    async with client.session.post(client.url + CHAT, json=chat(stream=True)) as reply:
        assert await reply.content.readany() == b": ping\n\n"
        go_on.set()
        assert await reply.read() == TOKEN_EVENT


@pytest.mark.parametrize("coding", COMPRESSORS)
async def test_compressed_bodies_pass_both_ways_and_are_still_read(gateway, scripted, coding):
    compress = COMPRESSORS[coding]
    events = compress(TOKEN_EVENT + USAGE_EVENT)
    host = await scripted(stream(events[:9], events[9:], headers={"Content-Encoding": coding}))
    client = await gateway(pool("vllm", [host]))
    body = compress(
        json.dumps(chat(model="packed", stream=True, stream_options={"include_usage": True})).encode()
    )
    reply = await client.post(body, headers={"Content-Encoding": coding, "Accept-Encoding": f"{coding}, lz9"})
    assert (host.seen[0].body, host.seen[0].headers["Accept-Encoding"]) == (body, coding)
    assert (reply.body, reply.headers["Content-Encoding"]) == (events, coding)
    [row] = await client.rows()
    assert (row["model"], row["input_tokens"]) == ("packed", 10)


async def test_an_edited_compressed_body_is_sent_plain(gateway, scripted):
    host = await scripted(
        stream(gzip.compress(TOKEN_EVENT + USAGE_EVENT), headers={"Content-Encoding": "gzip"})
    )
    client = await gateway(pool("vllm", [host]))
    body = gzip.compress(json.dumps(chat(stream=True)).encode())
    reply = await client.post(body, headers={"Content-Encoding": "gzip", "Accept-Encoding": "gzip"})
    assert host.seen[0].json == chat(stream=True, stream_options={"include_usage": True})
    assert "Content-Encoding" not in {*host.seen[0].headers, *reply.headers}
    assert reply.body == TOKEN_EVENT


@pytest.mark.parametrize("after_first_byte", [False, True])
async def test_a_client_that_leaves_cancels_the_upstream_request(gateway, scripted, after_first_byte):
    working, cancelled = asyncio.Event(), asyncio.Event()

    async def work(request):
        working.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    host = await scripted(stream(TOKEN_EVENT, then=work) if after_first_byte else work)
    client = await gateway(pool("vllm", [host]))
    request = asyncio.create_task(client.post(chat(stream=True)))
    await working.wait()
    request.cancel()
    await asyncio.wait_for(cancelled.wait(), 10)
    assert [row["result"] for row in await client.rows()] == ["abandoned"]


async def test_a_cut_stream_is_cut_for_the_client_and_never_repeated(gateway, scripted):
    start = b'data: {"type":"message_start","message":{"usage":{"input_tokens":9,"output_tokens":1}}}\n\n'
    hosts = [await scripted(stream(start, then=hang_up)), await scripted()]
    client = await gateway(pool("vllm", hosts))
    with pytest.raises(aiohttp.ClientPayloadError):
        await client.post(chat(stream=True), "/v1/messages")
    assert [(row["result"], row["input_tokens"]) for row in await client.rows()] == [("cut", 9)]
    assert not hosts[1].seen


@pytest.mark.parametrize(
    ("method", "body"), [("GET", None), ("HEAD", None), ("DELETE", None), ("POST", b"\x00\xff")]
)
async def test_unknown_paths_are_relayed(gateway, scripted, method, body):
    host = await scripted(answer(b"teapot", 418))
    client = await gateway(pool("vllm", [host.url + "/v1"]))
    reply = await client.send(method, "/odd/path%20x?y=1", body)
    assert (reply.status, reply.body) == (418, b"" if method == "HEAD" else b"teapot")
    assert (host.seen[0].method, host.seen[0].path, host.seen[0].body) == (
        method,
        "/odd/path%20x?y=1",
        body or b"",
    )
    assert await client.rows() == []


async def test_an_upload_may_be_larger_than_a_prompt(gateway, scripted):
    host = await scripted()
    client = await gateway(pool("vllm", [host]))
    upload = bytes(65 * 2**20)
    async with client.session.post(client.url + "/v1/files", data=upload, expect100=True) as reply:
        assert reply.status == 200
    assert host.seen[0].body == upload


@pytest.mark.parametrize(
    ("base", "path", "expected"),
    [
        ("", "/v1/messages", "/v1/messages"),
        ("/v1", "/v1/chat/completions", "/v1/chat/completions"),
        ("/v1", "/chat/completions", "/v1/chat/completions"),
        ("/v1", "/models", "/v1/models"),
        ("/v1", "/tokenize", "/tokenize"),
        ("/v1", "/v1beta/models/m:generateContent", "/v1beta/models/m:generateContent"),
        ("/api/v1", "/v1/chat/completions", "/api/v1/chat/completions"),
        ("/api/v1", "/api/v1/chat/completions", "/api/v1/chat/completions"),
        ("/api/paas/v4", "/v1/chat/completions", "/api/paas/v4/chat/completions"),
        ("/v1/openai", "/v1/chat/completions", "/v1/openai/chat/completions"),
        ("/anthropic", "/v1/messages", "/anthropic/v1/messages"),
        ("/openai/v1", "/openai/deployments/d/chat/completions", "/openai/deployments/d/chat/completions"),
    ],
)
def test_a_url_may_end_in_a_version_or_not(base, path, expected):
    assert joined(base, path) == expected


async def test_a_provider_path_goes_to_that_provider_with_the_clients_key(gateway, scripted):
    host = await scripted()
    client = await gateway(f'[providers.anthropic]\nurl = "{host.url}"')
    await client.post(chat(), "/anthropic/v1/messages?beta=true", {"x-api-key": "k"})
    assert (host.seen[0].path, host.seen[0].headers["x-api-key"]) == ("/v1/messages?beta=true", "k")


async def test_a_mapped_model_changes_only_its_name(gateway, scripted):
    host = await scripted()
    mapping = '[models.m]\ntargets = [{ upstream = "openai-compatible", model = "org/real" }]'
    client = await gateway(pool("openai-compatible", [host], mapping))
    await client.post(b'{"metadata":{"model":"m"}, "model" : "m" ,"messages":[]}')
    await client.post({"contents": []}, "/v1beta/models/m:generateContent")
    await client.post({"model": "m", "input": "x"}, "/v1/embeddings")
    assert host.seen[0].body == b'{"metadata":{"model":"m"}, "model" : "org/real" ,"messages":[]}'
    assert host.seen[1].path == "/v1beta/models/org/real:generateContent"
    assert host.seen[2].json == {"model": "org/real", "input": "x"}
    assert [model["id"] for model in (await client.send("GET", "/v1/models")).json["data"]] == ["m"]


async def test_the_responses_websocket_falls_back_at_once_and_others_are_relayed(gateway, scripted):
    async def echo(request):
        socket = web.WebSocketResponse(protocols=["realtime"])
        await socket.prepare(request)
        await socket.send_str((await socket.receive_str()).upper())
        await socket.close(code=4000)
        return socket

    host = await scripted(echo)
    client = await gateway(pool("vllm", [host]))
    with pytest.raises(aiohttp.WSServerHandshakeError) as refused:
        await client.session.ws_connect(client.url + "/v1/responses")
    assert refused.value.status == 426
    async with client.session.ws_connect(client.url + "/v1/realtime", protocols=["realtime"]) as socket:
        await socket.send_str("hello")
        assert (await socket.receive_str(), socket.protocol) == ("HELLO", "realtime")
        assert (await socket.receive()).data == 4000


@pytest.fixture
def authority(tmp_path):
    ca = trustme.CA()
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    return context, str(tmp_path / "ca.pem")


async def test_tls_is_verified_against_the_usual_ca_variable(gateway, scripted, authority, monkeypatch):
    host = await scripted(ssl_context=authority[0])
    untrusted = await (await gateway(pool("vllm", [host]))).post(chat())
    assert untrusted.status == 502
    assert "SSL_CERT_FILE" in untrusted.json["error"]["message"]
    monkeypatch.setenv("SSL_CERT_FILE", authority[1])
    assert (await (await gateway(pool("vllm", [host]))).post(chat())).status == 200


async def test_the_usual_proxy_variables_are_obeyed(gateway, scripted, stack, authority, monkeypatch):
    tunnels = []

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        tunnels.append(head := await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection(*head.split()[1].decode().split(":"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    proxy = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    stack.callback(proxy.close)
    secure, plain, plain_proxy = await scripted(ssl_context=authority[0]), await scripted(), await scripted()
    monkeypatch.setenv("SSL_CERT_FILE", authority[1])
    monkeypatch.setenv("https_proxy", f"http://user:pass@127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
    monkeypatch.setenv("http_proxy", plain_proxy.url)
    monkeypatch.setenv("no_proxy", "")
    for host in (secure, plain):
        assert (await (await gateway(pool("vllm", [host]))).post(chat())).status == 200
    assert b"Proxy-Authorization: Basic" in tunnels[0]
    assert (len(secure.seen), plain.seen, plain_proxy.seen[0].path) == (1, [], plain.url + CHAT)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    await (await gateway(pool("vllm", [plain]))).post(chat())
    assert len(plain.seen) == 1


async def test_a_client_that_hangs_up_on_the_last_event_got_a_whole_reply(gateway, scripted):
    chunks = b'data: {"choices":[{"delta":{"content":"a"}}]}\n\n', b"data: [DONE]\n\n", asyncio.Event()
    client = await gateway(pool("vllm", [await scripted(stream(*chunks))]))
    async with client.session.post(client.url + "/v1/chat/completions", json=chat(stream=True)) as reply:
        await reply.content.readuntil(b"[DONE]")
        reply.close()
    assert [row["result"] for row in await client.rows()] == ["ok"]


async def test_a_form_goes_where_its_model_is(gateway, scripted):
    text, audio = await scripted(), await scripted()
    models = (
        '[models.m]\ntargets = ["vllm"]\n[models.ears]\ntargets = [{ upstream = "groq", model = "whisper" }]'
    )
    client = await gateway(pool("vllm", [text]) + pool("groq", [audio]) + models)
    form = b'--x\r\nContent-Disposition: form-data; name="model"\r\n\r\nears\r\n--x--\r\n'
    await client.post(form, "/v1/audio/transcriptions", {"Content-Type": "multipart/form-data; boundary=x"})
    assert [each.body for each in audio.seen] == [form.replace(b"ears", b"whisper")]


async def test_a_gemini_cache_names_its_model_by_a_path(gateway, scripted):
    host = await scripted()
    client = await gateway(
        pool("gemini", [host]) + '[models.m]\ntargets = [{ upstream = "gemini", model = "own" }]'
    )
    await client.post({"model": "models/m", "contents": []}, "/v1beta/cachedContents")
    assert host.seen[0].json["model"] == "models/own"
