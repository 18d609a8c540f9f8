import gzip
import json
import logging

import pytest

from tests.support.gateway import CHAT, answer, chat, pool
from warmlane.core.errors import InputError

KEYS = {"Authorization": "Bearer mine", "x-api-key": "mine", "x-goog-api-key": "mine", "Cookie": "a=mine"}
TENANTS = '[tenants.a]\nkey_env = "KEY_A"\n[tenants.b]\nkey_env = "KEY_B"\n'
A, B = {"Authorization": "Bearer key-a"}, {"x-api-key": "key-b"}


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    for name, value in {"OURS": "ours", "KEY_A": "key-a", "KEY_B": "key-b", "ADMIN": "admin"}.items():
        monkeypatch.setenv(name, value)


def leaks(seen, word):
    return word in f"{seen.path} {list(seen.headers.values())}"


@pytest.mark.parametrize(
    ("providers", "forwarded"),
    [
        (["openai"], True),
        (["vllm", "vllm"], True),
        (["openai", "openai"], False),
        (["vllm", "sglang"], False),
    ],
)
async def test_a_clients_key_goes_only_where_it_must_belong(gateway, scripted, providers, forwarded):
    hosts = [await scripted() for _ in providers]
    tables = [f'[upstreams.u{i}]\nprovider = "{p}"\nurl = "{hosts[i].url}"' for i, p in enumerate(providers)]
    await (await gateway("\n".join(tables))).post(chat(), CHAT + "?key=mine&alt=sse", KEYS)
    assert leaks(hosts[0].seen[0], "mine") == forwarded
    assert hosts[0].seen[0].path.endswith("alt=sse")


@pytest.mark.parametrize(
    ("provider", "path", "header"),
    [("openai", CHAT, "Authorization"), ("gemini", "/v1/models/m:generateContent", "x-goog-api-key")],
)
async def test_our_key_replaces_the_clients_and_no_cookie_is_kept(gateway, scripted, provider, path, header):
    host = await scripted(answer({}, headers={"Set-Cookie": "session=1"}))
    client = await gateway(pool(provider, [host], 'api_key_env = "OURS"'))
    first = await client.post(chat(), path + "?key=mine", KEYS)
    await client.post(chat())
    assert host.seen[0].headers[header].endswith("ours")
    assert not leaks(host.seen[0], "mine")
    assert "Set-Cookie" not in first.headers
    assert "Cookie" not in host.seen[1].headers


async def test_azures_paths_are_not_taken_for_openais(gateway, scripted):
    azure, openai = await scripted(), await scripted()
    client = await gateway(f'[providers.openai]\nurl = "{openai.url}"\n' + pool("azure", [azure]))
    await client.post(chat(), "/openai/deployments/d/chat/completions", {"Authorization": "Bearer entra"})
    await client.post(chat(), "/openai/v1/chat/completions", {"api-key": "k"})
    assert (len(azure.seen), len(openai.seen)) == (2, 0)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Host": "evil.example:8787", "Origin": "http://evil.example:8787"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "localhost:8787"}, 200),
        ({"Host": "[::1]:8787"}, 200),
        ({"Host": "llm.corp.example"}, 200),
        ({"Origin": "https://app.example"}, 200),
    ],
)
async def test_web_pages_are_refused_unless_allowed(gateway, scripted, headers, status):
    host = await scripted()
    allowed = '[server]\nallowed_hosts = ["*.corp.example"]\nallowed_origins = ["https://app.example"]\n'
    assert (
        await (await gateway(allowed + pool("vllm", [host]))).post(chat(), headers=headers)
    ).status == status
    assert len(host.seen) == (status == 200)


async def test_a_gateway_with_keys_stays_on_loopback_without_tenants(gateway):
    with pytest.raises(InputError, match="tenants"):
        await gateway(
            '[server]\nhost = "0.0.0.0"\n' + pool("vllm", ["http://127.0.0.1:9"], 'api_key_env = "OURS"')
        )


async def test_tenants_need_a_key_which_is_never_forwarded(gateway, scripted):
    host = await scripted()
    client = await gateway(TENANTS + pool("vllm", [host]))
    assert (await client.post(chat(), headers={"Authorization": "Bearer wrong"})).status == 401
    await client.post(chat(), headers=A)
    await client.post(chat(), CHAT + "?key=key-b")
    await client.post(chat(), headers={"x-warmlane-key": "key-a", "Authorization": "Bearer mine"})
    assert not any(leaks(seen, "key-") for seen in host.seen)
    assert leaks(host.seen[2], "mine")
    assert [row["tenant"] for row in await client.rows()] == ["a", "b", "a"]


async def test_tenants_share_no_cache_even_when_watching_or_after_a_restart(gateway, scripted):
    host = await scripted()
    config = "[server]\nwatch = true\n" + TENANTS + pool("vllm", [host])
    client = await gateway(config)
    for body, headers in ((chat(), A), (chat(), B), (chat(cache_salt="own"), A)):
        await client.post(body, headers=headers)
    assert [row["predicted_read_tokens"] for row in await client.rows()] == [0, 0, 0]
    await client.stop()
    client = await gateway(config)
    await client.post(chat(), headers=A)
    salts = [seen.json["cache_salt"] for seen in host.seen]
    assert len(set(salts[:3])) == 3
    assert salts[3] == salts[0]
    assert (await client.post(b'{"cache_salt":"x","n":1,"cache_salt":"y"}', headers=A)).status == 400


async def test_tenants_are_confined_and_own_their_objects(gateway, scripted):
    mine, other = await scripted(answer({"id": "resp_1"})), await scripted()
    client = await gateway(
        TENANTS + 'upstreams = ["sglang"]\n' + pool("vllm", [mine]) + pool("sglang", [other])
    )
    await client.post(chat(), "/v1/responses", A)
    assert (await client.post(chat(previous_response_id="resp_1"), "/v1/responses", B)).status == 404
    assert (await client.send("GET", "/v1/files", headers=A)).status == 403
    assert (await client.send("GET", "/v1/models/../files", headers=A)).status == 403
    assert (await client.send("GET", "/v1/models", headers=B)).status == 200
    for text in "abc":
        await client.post(chat(text), headers=B)
    assert (len(mine.seen), len(other.seen)) == (1, 4)


async def test_metrics_can_need_the_admin_key(gateway):
    client = await gateway('[server]\nadmin_key_env = "ADMIN"\n' + TENANTS)
    assert (await client.send("GET", "/metrics", headers=A)).status == 401
    assert (await client.send("GET", "/metrics", headers={"Authorization": "Bearer admin"})).status == 200
    assert (await client.send("GET", "/healthz")).status == 200


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b'{"model": "m",', {}, 400, "not valid JSON"),
        (b"", {}, 400, "not valid JSON"),
        (b"[]", {}, 400, "must be a JSON object"),
        (b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}", {}, 400, "nested over 500"),
        (b" " * (64 * 2**20 + 1), {}, 413, "over 64 MB"),
        (gzip.compress(b" " * 65 * 2**20, 1), {"Content-Encoding": "gzip"}, 413, "once decompressed"),
        (b"{}", {"Content-Encoding": "gzip"}, 400, "not valid gzip"),
        (b"{}", {"Content-Encoding": "lz9"}, 415, "lz9"),
        (b'{"model":"other"}', {}, 404, "`other` is not configured. Configured models: m"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_input_gets_an_error_that_names_the_cause(gateway, scripted, body, headers, status, cause):
    host = await scripted()
    client = await gateway(pool("vllm", [host], '[models.m]\ntargets = ["vllm"]'))
    reply = await client.post(body, headers=headers)
    assert reply.status == status
    assert cause in reply.json["error"]["message"]
    assert not host.seen


async def test_nesting_up_to_the_limit_passes(gateway, scripted):
    deep = b'{"messages":[{"role":"user","content":[{"x":' + b"[" * 495 + b"]" * 495 + b"}]}]}"
    assert (await (await gateway(pool("vllm", [await scripted()]))).post(deep)).status == 200


async def test_errors_come_in_the_clients_own_format(gateway):
    client = await gateway()
    paths = (CHAT, "/v1/messages", "/v1beta/models/m:generateContent")
    openai, anthropic, gemini = [(await client.post({}, path)).json for path in paths]
    assert openai["error"]["code"] == "no_upstream"
    assert (anthropic["type"], anthropic["error"]["type"]) == ("error", "not_found_error")
    assert (gemini["error"]["code"], gemini["error"]["status"]) == (404, "NOT_FOUND")


async def test_no_text_or_key_reaches_disk_logs_or_metrics(gateway, scripted, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "warmlane")
    reply = {"id": "resp_canary", "output": [{"encrypted_content": "canary", "text": "canary"}]}
    hosts = [await scripted(answer({"error": {"message": "canary"}}, 500)), await scripted(answer(reply))]
    client = await gateway(pool("vllm", hosts))
    body = {"model": "m", "input": "canary " * 999, "prompt_cache_key": "canary", "cache_salt": "canary"}
    await client.post(body, "/v1/responses?key=canary", {"Authorization": "Bearer canary"})
    await client.post(json.dumps(body).encode()[:-1], "/v1/responses")
    assert len(await client.rows()) == 2
    metrics = (await client.send("GET", "/metrics")).body
    await client.stop()
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"canary" not in written + metrics + caplog.text.encode()


async def test_a_configured_hosts_own_path_is_not_taken_for_a_provider(gateway, scripted):
    azure, maker = await scripted(), await scripted()
    makers = "".join(f'[providers.{name}]\nurl = "{maker.url}"\n' for name in ("openai", "anthropic"))
    client = await gateway(makers + pool("azure", [azure]))
    await client.post(chat(), "/openai/v1/chat/completions", {"Authorization": "Bearer entra"})
    await client.post(chat(max_tokens=1), "/anthropic/v1/messages", {"x-api-key": "azure"})
    assert (len(azure.seen), len(maker.seen)) == (2, 0)
    await client.post(chat(max_tokens=1), "/anthropic/v1/messages", {"x-api-key": "sk-ant-1"})
    assert (len(azure.seen), len(maker.seen)) == (2, 1)


async def test_a_websocket_follows_no_redirect(gateway, scripted):
    elsewhere = await scripted()
    client = await gateway(pool("openai", [await scripted(answer(b"", 307, {"Location": elsewhere.url}))]))
    reply = await client.send(
        "GET", "/v1/realtime", headers={"Upgrade": "websocket", "Connection": "upgrade"}
    )
    assert (reply.status, elsewhere.seen) == (502, [])
