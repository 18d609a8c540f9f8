"""Real servers that die, freeze and come back."""

import asyncio
import signal
import subprocess

import pytest

from tests.support import processes, servers
from tests.support.gateway import answer, chat, pool, until, words
from tests.support.needs import missing
from warmlane.core.errors import InputError
from warmlane.sim import presets

BUDGETS = "[caching]\nkeep_alive_usd_per_day = 10\nrent_usd_per_day = 10\n"


@pytest.fixture
def own(stores, stack):
    """A server that this test may kill."""
    if reason := servers.why_unavailable():
        missing(reason)
    return lambda kind: stack.enter_context(servers.running(kind))


@pytest.mark.parametrize("fault", ["killed", "frozen"])
async def test_without_valkey_requests_flow_and_spending_stops(gateway, serve, own, clock, fault):
    valkey = own(servers.Valkey)
    toml = BUDGETS + pool("vllm", await serve(*[presets.vllm() for _ in range(4)]))
    first, second = [await gateway(toml, clock, state=valkey.url) for _ in range(2)]
    treasury, links = first.services.spending.treasury, [first.services.link, second.services.link]
    assert await treasury.reserve("rent", 6, clock.now)

    valkey.kill() if fault == "killed" else valkey.send(signal.SIGSTOP)
    assert (await first.post(chat("one", "two", "three"))).status == 200
    assert not await treasury.reserve("rent", 1, clock.now)
    await until(lambda: not any(link.up for link in links))
    ready = await first.send("GET", "/readyz")
    assert (ready.status, ready.json["state"]) == (200, "down")
    assert not first.services.allowance().keep_alive

    valkey.start() if fault == "killed" else valkey.send(signal.SIGCONT)
    await until(lambda: all(link.settled for link in links))
    late = await gateway(toml, clock, state=valkey.url)
    await until(lambda: not late.services.spending.treasury.covers("rent", 5))  # the day's spending survived
    assert await late.services.spending.treasury.reserve("rent", 3, clock.now)
    for session in range(6):
        home = (await first.post(chat(words(2000, session)))).upstream
        assert (await second.post(chat(words(2000, session), "ok", "more"))).upstream == home


async def test_a_gateway_starts_without_valkey_and_joins_later(gateway, scripted, own):
    valkey = own(servers.Valkey)
    valkey.kill()
    client = await gateway(pool("vllm", [await scripted()]), state=valkey.url)
    assert (await client.post(chat())).status == 200
    await asyncio.to_thread(valkey.start)
    await until(lambda: client.services.link.up)


async def test_without_postgresql_requests_flow_spending_stops_and_rows_arrive(gateway, scripted, own, clock):
    postgres = own(servers.Postgres)
    client = await gateway(BUDGETS + pool("vllm", [await scripted()]), clock, ledger=postgres.new_database())
    services = client.services
    postgres.kill()
    follow = {"model": "m", "input": "more", "previous_response_id": "resp_0"}
    assert (await client.post(chat())).status == (await client.post(follow, "/v1/responses")).status == 200
    await until(lambda: not services.ledger.healthy)
    assert not await services.spending.treasury.reserve("pings", 1, clock.now)
    await asyncio.to_thread(postgres.start)
    await until(lambda: services.ledger.healthy)
    assert len(await client.rows()) == 2
    assert await services.spending.treasury.reserve("pings", 1, clock.now)


async def test_a_tenant_gets_no_object_whose_owner_cannot_be_looked_up(gateway, scripted, own, monkeypatch):
    monkeypatch.setenv("KEY", "k" * 20)
    postgres, host = own(servers.Postgres), await scripted()
    client = await gateway(
        pool("vllm", [host]) + '[tenants.a]\nkey_env = "KEY"', ledger=postgres.new_database()
    )
    postgres.kill()
    follow = {"model": "m", "input": "more", "previous_response_id": "resp_0"}
    assert (await client.post(follow, "/v1/responses", {"x-api-key": "k" * 20})).status == 503
    assert not host.seen
    await asyncio.to_thread(postgres.start)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("{host}", "must be a URL"),
        ("http://{host}", "must be a URL"),
        ("valkey://:hunter2@{host}", "refuses"),
        ("valkey://:hunter2@{host}/99", "refuses"),
        ("valkey://:hunter2/x@{host}", "escape"),
        ("valkey://:hunter2@{host}/x", "database's number"),
        ("valkey://:hunter2@{host}?colour=red", "option"),
        ("sqlite:///{folder}/missing/state.db", "No such file"),
    ],
)
async def test_a_wrong_state_url_is_named_without_its_password(gateway, real_servers, tmp_path, url, cause):
    with pytest.raises(InputError, match=cause) as error:
        await gateway(state=url.format(host=f"{processes.HOST}:{real_servers[0].port}", folder=tmp_path))
    assert "hunter2" not in str(error.value)


async def test_an_owner_survives_a_gateway_that_had_not_heard_of_it(
    gateway, scripted, stores, own, monkeypatch
):
    stores["ledger"] = own(servers.Postgres).new_database()
    for tenant in "AB":
        monkeypatch.setenv(tenant, tenant * 20)
    a, b = ({"x-api-key": tenant * 20} for tenant in "AB")
    host = await scripted(answer({"id": "resp_1"}))
    toml = pool("vllm", [host]) + '[tenants.a]\nkey_env = "A"\n[tenants.b]\nkey_env = "B"'
    first, second = [await gateway(toml) for _ in range(2)]
    follow, late = {"model": "m", "input": "more", "previous_response_id": "resp_1"}, []
    with monkeypatch.context() as delay:
        delay.setattr(first.services.ledger, "pin", lambda *pin: late.append(pin))
        await first.post({"model": "m", "input": "hi"}, "/v1/responses", a)
    assert (await second.post(follow, "/v1/responses", a)).status == 200
    first.services.ledger.pin(*late[0])
    for client in (second, first):
        await client.rows()
    for client in (first, second, await gateway(toml)):
        assert (await client.post(follow, "/v1/responses", b)).status == 404


async def test_a_frozen_or_full_valkey_holds_up_neither_a_start_nor_a_stop(gateway, scripted, own):
    valkey, toml = own(servers.Valkey), pool("vllm", [await scripted()])
    client = await gateway(toml, state=valkey.url)
    await client.post(chat())
    valkey.send(signal.SIGSTOP)
    async with asyncio.timeout(40):
        await asyncio.gather(client.stop(), gateway(toml, state=valkey.url))
    valkey.send(signal.SIGCONT)
    subprocess.run([*valkey.probe()[:-1], "config", "set", "maxmemory", "1"], check=True)
    assert (await (await gateway(toml, state=valkey.url)).post(chat())).status == 200


async def test_a_fault_of_ours_does_not_leave_a_gateway_deaf(cluster, caplog):
    first, _ = clients = await cluster("", count=2)
    faults = [KeyError()]

    def once():
        if faults:
            raise faults.pop()

    first.services.link.on_news = once
    await until(lambda: "KeyError" in caplog.text)
    await clients.in_step()
