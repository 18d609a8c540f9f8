"""`warmlane serve` as a process: signals, workers, logs and traces."""

import asyncio
import json
import os
import signal
import subprocess
from types import SimpleNamespace

import aiohttp
import psutil
import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import processes
from tests.support.gateway import CHAT, answer, chat, pool, stream, until, words
from warmlane import config
from warmlane.core.errors import InputError
from warmlane.gateway.guard import Guard
from warmlane.gateway.refusal import Refusal
from warmlane.gateway.workers import Worker

FIRST, LAST = b'data: {"choices":[{"delta":{"content":"a"}}]}\n\n', b"data: [DONE]\n\n"
NO_POLLS = "[routing]\npoll_s = 0\n"


@pytest.fixture
async def http():
    """Each request has a connection of its own, so that it may reach any worker."""
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as session:
        yield session


@pytest.fixture
def launch(tmp_path, stack):
    async def start(toml, *flags):
        port, path = processes.free_port(), tmp_path / "config.toml"
        path.write_text(NO_POLLS + toml)
        command = [*processes.WARMLANE, "serve", "--config", path, "--ledger", tmp_path / "ledger.db"]
        with open(tmp_path / "log", "wb") as log:
            process = subprocess.Popen([*command, "--port", str(port), *flags], stdout=log, stderr=log)
        stack.callback(processes.stop, process)
        process.url, process.log = f"http://{processes.HOST}:{port}", (tmp_path / "log").read_text
        await until(lambda: "is listening" in process.log() or process.poll() is not None, 90)
        return process

    return start


async def ended(process):
    await until(lambda: process.poll() is not None)
    return process.returncode


@pytest.mark.parametrize("workers", ["1", "2"])
async def test_a_stream_outlives_a_reload_and_a_sigterm(launch, scripted, http, tmp_path, workers):
    end = asyncio.Event()
    old, new = await scripted(stream(FIRST, end, LAST)), await scripted()
    server = "[server]\nunready_s = 1\n"
    process = await launch(server + pool("vllm", [old]), "--workers", workers)
    async with http.post(process.url + CHAT, json=chat(stream=True)) as reply:
        (tmp_path / "config.toml").write_text(NO_POLLS + server + pool("vllm", [new]))
        process.send_signal(signal.SIGHUP)
        await until(lambda: process.log().count("reloaded") == int(workers))
        assert (await http.post(process.url + CHAT, json=chat())).status == 200
        assert len(new.seen) == 1

        process.terminate()
        while (await http.get(process.url + "/readyz")).status != 503:
            await asyncio.sleep(0.01)
        assert (await http.get(process.url + "/healthz")).status == 200
        await asyncio.sleep(1.5)
        end.set()
        assert await reply.read() == FIRST + LAST
    assert await ended(process) == 0
    assert processes.report(tmp_path / "ledger.db")["totals"]["requests"] == 2


@pytest.mark.parametrize("workers", ["1", "2"])
async def test_a_second_signal_cuts_the_streams_and_keeps_their_rows(
    launch, scripted, http, tmp_path, workers
):
    host = await scripted(stream(FIRST, asyncio.Event()))
    process = await launch("[server]\ndrain_s = 600\n" + pool("vllm", [host]), "--workers", workers)
    async with http.post(process.url + CHAT, json=chat(stream=True)):
        for _ in range(2):
            process.terminate()
            await asyncio.sleep(0.3)
        assert await ended(process) == 0
    assert processes.report(tmp_path / "ledger.db")["totals"]["attempts"] == 1


async def test_workers_route_as_one_and_a_dead_one_is_replaced(launch, scripted, http):
    process = await launch(pool("vllm", [await scripted() for _ in range(4)]), "--workers", "2")

    async def home(session, turn):
        reply = await http.post(process.url + CHAT, json=chat(words(2000, session), *["more"] * 2 * turn))
        return reply.headers["x-warmlane-upstream"]

    homes = [await home(session, 0) for session in range(12)]
    assert [await home(session, 1) for session in range(12)] == homes
    await asyncio.sleep(0.2)
    families = text_string_to_metric_families(await (await http.get(process.url + "/metrics")).text())
    attempts = next(family for family in families if family.name == "warmlane_attempts").samples
    assert sum(sample.value for sample in attempts) == 24
    assert {sample.labels["worker"] for sample in attempts} == {"0", "1"}

    parent = psutil.Process(process.pid)
    parent.children()[0].kill()
    await until(lambda: "started again" in process.log())
    while (
        'worker="0"' not in (page := await (await http.get(process.url + "/metrics")).text())
        or '"1"' not in page
    ):
        await asyncio.sleep(0.1)
    assert [await home(session, 2) for session in range(12)] == homes

    workers = parent.children()
    os.kill(process.pid, signal.SIGKILL)
    await until(lambda: all(not each.is_running() or each.status() == "zombie" for each in workers))


async def test_a_new_worker_takes_the_configuration_in_use(launch, scripted, http, tmp_path):
    old, new = await scripted(), await scripted()
    process = await launch(pool("vllm", [old]), "--workers", "2")
    (tmp_path / "config.toml").write_text(NO_POLLS + pool("vllm", [new]))
    process.send_signal(signal.SIGHUP)
    await until(lambda: process.log().count("reloaded") == 2)
    (tmp_path / "config.toml").write_text("[half")
    for worker in psutil.Process(process.pid).children():
        worker.kill()
    await until(lambda: process.log().count("started again") == 2, 60)
    assert (await http.post(process.url + CHAT, json=chat())).status == 200
    assert len(new.seen) == 1
    assert "cannot start" not in process.log()


@pytest.mark.parametrize("workers", ["1", "2"])
async def test_a_reload_during_the_start_waits_for_it(tmp_path, stack, workers):
    os.mkfifo(path := tmp_path / "config.toml")  # the gateway stands still until we write to it
    command = [*processes.WARMLANE, "serve", "--config", path, "--ledger", tmp_path / "l.db", "--port", "0"]
    with open(tmp_path / "log", "wb") as log:
        process = subprocess.Popen([*command, "--workers", workers], stdout=log, stderr=log)
    stack.callback(processes.stop, process)
    with path.open("w"):
        process.send_signal(signal.SIGHUP)
        path.unlink()
        path.touch()
    await until(lambda: "is listening" in (tmp_path / "log").read_text() or process.poll() is not None, 90)
    await until(lambda: "reloaded" in (tmp_path / "log").read_text())


async def test_a_reload_changes_which_upstreams_are_watched(launch, scripted, http, tmp_path):
    old, new = await scripted(), await scripted()
    process = await launch(pool("vllm", [old]))
    await http.post(process.url + CHAT, json=chat())
    (tmp_path / "config.toml").write_text(NO_POLLS + pool("vllm", [new]))
    process.send_signal(signal.SIGHUP)
    await until(lambda: "reloaded" in process.log())
    families = text_string_to_metric_families(await (await http.get(process.url + "/metrics")).text())
    [up] = next(family for family in families if family.name == "warmlane_upstream_up").samples
    assert up.labels["upstream"].endswith(new.url.removeprefix("http://"))


async def test_a_reload_cannot_remove_the_last_tenant(launch, scripted, http, tmp_path, monkeypatch):
    monkeypatch.setenv("TEAM_KEY", "right")
    upstreams = pool("vllm", [await scripted()])
    process = await launch(upstreams + '\n[tenants.team]\nkey_env = "TEAM_KEY"')
    (tmp_path / "config.toml").write_text(upstreams)
    process.send_signal(signal.SIGHUP)
    await until(lambda: "no tenant" in process.log())
    reply = await http.post(process.url + CHAT, json=chat(), headers={"Authorization": "Bearer wrong"})
    assert reply.status == 401
    assert "no tenant's" in await reply.text()


async def test_a_drain_that_runs_out_is_logged(launch, scripted, http):
    process = await launch(
        "[server]\ndrain_s = 1\n" + pool("vllm", [await scripted(stream(FIRST, asyncio.Event()))])
    )
    async with http.post(process.url + CHAT, json=chat(stream=True)):
        process.terminate()
        assert await ended(process) == 0
    assert "were cut" in process.log()


def test_workers_share_their_configuration_without_the_servers_passwords(tmp_path):
    settings = config.parse('[server]\nstate = "valkey://:hunter2@host"\n[routing]\npoll_s = 7')
    worker = Worker(0, 0, tmp_path, None)
    worker.uses(settings)
    assert worker.config_in_use(settings.server) == settings
    assert b"hunter2" not in b"".join(path.read_bytes() for path in tmp_path.iterdir())


async def test_a_mistake_at_the_start_is_logged_as_json(launch):
    process = await launch("", "--log-format", "json", "--ledger", "db.internal:5432/warmlane")
    assert await ended(process) == 2
    assert "cannot be a ledger" in json.loads(process.log())["message"]


async def test_workers_report_a_mistake_once(launch):
    process = await launch('[upstreams.a]\nprovider = "openai"\napi_key_env = "NOT_SET"', "--workers", "3")
    assert await ended(process) == 2
    assert process.log().count("NOT_SET") == len(process.log().splitlines()) == 1


async def test_json_logs_have_a_line_for_each_attempt_and_no_text(launch, scripted, http):
    process = await launch(pool("vllm", [await scripted()]), "--log-format", "json")
    reply = await http.post(process.url + CHAT, json=chat("private", model='m"\n'))
    process.terminate()
    await ended(process)
    lines = [json.loads(line) for line in process.log().splitlines()]
    [attempt] = [line for line in lines if line["message"] == "attempt"]
    assert attempt["request_id"] == reply.headers["x-warmlane-request-id"]
    assert (attempt["model"], attempt["input_tokens"], attempt["level"]) == ('m"\n', 10, "info")
    assert "private" not in process.log()


async def test_each_attempt_is_a_span_of_the_clients_trace(gateway, scripted, monkeypatch):
    collector = await scripted()
    collector.usual = lambda _: asyncio.sleep(0, web.Response())
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    hosts = [await scripted() for _ in range(2)]
    hosts[0].script = hosts[1].script = [answer({}, 503)]
    client = await gateway("[server]\ntraces = true\n" + pool("vllm", hosts))
    await client.post(chat("private"), headers={"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"})
    await client.stop()

    [export] = collector.seen
    failed, served = ExportTraceServiceRequest.FromString(export.body).resource_spans[0].scope_spans[0].spans
    assert {(span.trace_id.hex(), span.parent_span_id.hex(), span.name) for span in (failed, served)} == {
        ("ab" * 16, "cd" * 8, "chat m")
    }
    values = {each.key: each.value.string_value or each.value.int_value for each in served.attributes}
    assert (
        values.items()
        >= {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "vllm",
            "gen_ai.usage.input_tokens": 10,
            "gen_ai.usage.cache_read.input_tokens": 0,
        }.items()
    )
    assert "error.type" in {each.key for each in failed.attributes} - values.keys()
    assert b"private" not in export.body


@pytest.mark.parametrize("path", ["/metrics", "/dashboard"])
async def test_with_no_admin_key_the_pages_are_for_this_machine_alone(gateway, path):
    client = await gateway()
    assert (await client.send("GET", path)).status == 200
    assert (await client.send("GET", path, headers={"X-Forwarded-For": "192.0.2.1"})).status == 403
    guard = Guard(config.parse('[server]\nhost = "0.0.0.0"'))
    guard.check_admin(SimpleNamespace(remote="127.0.0.1", headers={}))
    with pytest.raises(Refusal, match="admin_key_env"):
        guard.check_admin(SimpleNamespace(remote="192.0.2.1", headers={}))


def test_the_admin_key_must_not_be_a_tenants(monkeypatch):
    monkeypatch.setenv("KEY", "k" * 20)
    with pytest.raises(InputError, match="same key"):
        Guard(config.parse('[server]\nadmin_key_env = "KEY"\n[tenants.a]\nkey_env = "KEY"'))
