"""Several gateways spend as one."""

import asyncio
import socket

import pytest

from tests.support.gateway import chat, pool, until, words
from warmlane.cluster import members
from warmlane.gateway import server
from warmlane.gateway.rentals.calls import ObjectCalls
from warmlane.gateway.snapshots import Snapshots
from warmlane.ledger import Selection, read_report
from warmlane.ledger.leases import read_leases
from warmlane.sim import presets

MODEL, CLAUDE = "gemini-2.5-flash", "claude-sonnet-4-6"
PATH = f"/v1beta/models/{MODEL}:generateContent"


def question(number, document=0):
    parts = [{"text": words(20_000, document)}, {"text": f"Question {number}?"}]
    return {"contents": [{"role": "user", "parts": parts}]}


def live(host):
    return [each for each in host.rentals.values() if each.live(host.clock())]


async def pause(clients, clock, seconds, step_s=30):
    for _ in range(seconds // step_s):
        await clients.in_step()
        clock.advance(step_s)
        await asyncio.gather(*(each.services.spending.tend_rentals() for each in clients))
        await asyncio.gather(*(each.services.pings.send_due() for each in clients))
        await until(lambda: not any(each.services.pings.in_flight for each in clients))
    await clients.in_step()


@pytest.fixture
def renting(cluster, serve, clock, monkeypatch):
    monkeypatch.setenv("KEY", "ours")

    async def start(budget=10, bursts=3):
        host = presets.gemini(hit_share=0, delete_stops_rent=False, clock=clock)
        toml = f"[caching]\nrent_usd_per_day = {budget}\n" + pool(
            "gemini", await serve(host), 'api_key_env = "KEY"'
        )
        host.toml, clients = toml, await cluster(toml, clock)
        for number in range(bursts):
            await asyncio.gather(*(each.post(question(f"{number} {each.url}"), PATH) for each in clients * 2))
            await pause(clients, clock, 10, 10)
        return host, clients

    return start


def holder_of(clients):
    [rented] = clients[0].services.own_rentals.keeper.rented.values()
    return next(each for each in clients if each.services.link.members.me == rented.lease.holder)


async def test_a_prefix_is_rented_once_and_kept_while_any_gateway_uses_it(renting, clock):
    host, clients = await renting()
    user = next(each for each in clients if each is not holder_of(clients))
    for number in range(20):
        await user.post(question(number), PATH)
        await pause(clients, clock, 30)
    assert len(host.rentals) == len(live(host)) == 1
    assert all(call.usage.read >= 20_000 for call in [c for c in host.calls if c.path == PATH][-20:])
    await pause(clients, clock, 300)
    assert not live(host)
    assert [call.method for call in host.calls].count("DELETE") == 1
    for each in clients:
        await each.rows()
    totals = read_report(user.services.ledger.location, Selection()).totals
    assert totals.cost_usd == pytest.approx(host.totals(clock.now + 9999).cost_usd, rel=0.001)


async def test_the_last_gateway_to_stop_deletes_it(renting, clock):
    host, clients = await renting()
    while len(clients) > 1:
        clients.remove(holder := holder_of(clients))
        await holder.stop()
        await pause(clients, clock, 10, 10)
        await clients.post(question("more"), PATH)
        assert (len(live(host)) == 1 and b"cachedContent" in host.calls[-1].body) or host.calls[
            -1
        ].method == "PATCH"
    await clients[0].stop()
    assert (len(host.rentals), live(host)) == (1, [])


async def test_of_gateways_that_stop_together_one_deletes_it(renting):
    host, clients = await renting()
    await asyncio.gather(*(each.stop() for each in clients))
    assert (len(host.rentals), live(host)) == (1, [])


async def test_another_gateway_takes_over_from_one_that_dies(renting, clock, monkeypatch):
    host, clients = await renting()
    clients.remove(dead := holder_of(clients))
    monkeypatch.setattr(dead.services.own_rentals.keeper, "rented", {})
    await dead.services.link.close()
    monkeypatch.setattr(members, "GONE_S", 0.5)
    await until(lambda: all(len(each.services.link.members.peers) == 1 for each in clients))
    await pause(clients, clock, 70, 10)
    assert [call.method for call in host.calls].count("DELETE") == 1
    assert [row["kind"] for row in await clients[0].rows()].count("rent") == 1
    assert not live(host)


async def test_one_rent_budget_holds_for_all(renting, clock):
    host, clients = await renting(budget=0.02, bursts=0)
    for number in range(5):
        await asyncio.gather(
            *(each.post(question(number, document), PATH) for each in clients for document in range(8))
        )
        await pause(clients, clock, 20, 20)
    made = sum(host.creation_usd(each.tokens) for each in host.rentals.values())
    assert 0.01 < made + host.totals(clock.now + 86_400).rent_usd <= 0.02


async def test_of_many_that_race_for_the_budget_none_overdraws_it(cluster, clock):
    clients = await cluster("[caching]\nkeep_alive_usd_per_day = 10", clock)
    treasuries = [each.services.spending.treasury for each in clients]
    granted = 0
    for _ in range(6):
        granted += sum(
            await asyncio.gather(*(each.reserve("pings", 1, clock.now) for each in treasuries * 2))
        )
        await clients.in_step()
    while await treasuries[0].reserve("pings", 1, clock.now):
        granted += 1
    assert granted == 10


@pytest.fixture
def pinging(cluster, serve, clock):
    async def start(budget=10):
        host = presets.anthropic(clock=clock)
        toml = f"[caching]\nkeep_alive_usd_per_day = {budget}\nmax_lifetime_s = 0\n"
        return host, await cluster(toml + pool("anthropic", await serve(host)), clock)

    return start


def ask(client, turn, name="a"):
    body = chat(words(10_000, name), *["more"] * (2 * turn), model=CLAUDE, max_tokens=5000)
    return client.post(body, "/v1/messages")


def pings(host):
    return [call for call in host.calls if call.json["max_tokens"] == 0]


async def test_one_gateway_pings_a_conversation_and_all_know_that_it_is_warm(pinging, clock):
    host, clients = await pinging()
    for turn in range(6):
        await ask(clients[turn % 3], turn)
        await pause(clients, clock, 429, 143)
    before, host.base_s = len(pings(host)), 1  # each hears of the others before its own reply
    await asyncio.gather(*(ask(each, 6) for each in clients))  # so that each has a ping to send
    await pause(clients, clock, 429, 143)
    assert before <= 6 and len(pings(host)) == before + 1
    reply = await ask(clients[1], 7)
    rows = await clients[1].rows()
    [row] = [row for row in rows if row["request_id"] == reply.headers["x-warmlane-request-id"]]
    assert row["cause"] is None and min(row["predicted_read_tokens"], row["cache_read_tokens"]) > 10_000


async def test_a_clients_object_is_booked_once_whichever_gateway_deletes_it(renting, clock):
    _, clients = await renting(budget=0, bursts=0)
    body = {"model": f"models/{MODEL}", "ttl": "36000s", "contents": question(0)["contents"]}
    name = (await clients[0].post(body, "/v1beta/cachedContents")).json["name"]
    await pause(clients, clock, 5400, 1800)
    assert (await clients[1].send("DELETE", f"/v1beta/{name}")).status == 200
    await pause(clients, clock, 7200, 3600)
    for each in clients:
        rows = await each.rows()
    assert sorted(row["duration_s"] for row in rows if row["kind"] == "rent") == pytest.approx([1800, 3600])


def deletions(host):
    return [call.method for call in host.calls].count("DELETE")


async def test_a_holder_that_is_killed_and_comes_back_leaves_its_object_alone(
    renting, gateway, clock, monkeypatch
):
    host, clients = await renting()
    clients.remove(dead := holder_of(clients))
    monkeypatch.setattr(dead.services.own_rentals.keeper, "rented", {})
    await dead.services.link.close()
    for each in clients:  # a snapshot that is newer than its last word
        await server._save(each.services, Snapshots(each.services.ledger, each.services.link, "routing"))
    clients.append(await gateway(host.toml, clock))
    for number in range(6):
        await clients[-1].post(question(number), PATH)
        await pause(clients, clock, 5, 5)
    assert (len(host.rentals), deletions(host)) == (1, 0)


async def test_a_gateway_that_joins_during_a_slow_creation_rents_no_second(
    renting, gateway, clock, monkeypatch
):
    host, clients = await renting(bursts=0)
    made, create = asyncio.Event(), ObjectCalls.create

    async def slowly(*args):
        await made.wait()
        return await create(*args)

    monkeypatch.setattr(ObjectCalls, "create", slowly)
    for number in range(6):
        await clients[0].post(question(number), PATH)
    await until(lambda: clients[1].services.own_rentals.keeper.rented)
    for each in clients:
        await server._save(each.services, Snapshots(each.services.ledger, each.services.link, "routing"))
    clock.advance(20)
    clients.append(await gateway(host.toml, clock))
    await until(lambda: clients[-1].services.own_rentals.keeper.rented)
    for number in range(6):
        await clients[-1].post(question(number), PATH)
    made.set()
    await clients.in_step()
    assert len(host.rentals) == 1


async def test_a_gateway_that_missed_the_extensions_ends_no_object(renting, clock, monkeypatch):
    host, clients = await renting()
    holder = holder_of(clients)
    deaf = next(each for each in clients if each is not holder)
    keeper = deaf.services.own_rentals.keeper
    with monkeypatch.context() as outage:
        outage.setattr(deaf.services.link, "_handlers", {})
        while keeper.rented:
            await holder.post(question(clock.now), PATH)
            await pause(clients, clock, 30)
    holder.services.own_rentals.keeper._tell_all()
    await pause(clients, clock, 10, 10)
    assert keeper.rented and not deletions(host)


async def test_a_deleted_object_does_not_come_back_with_the_next_start(renting, gateway, clock):
    host, clients = await renting()
    for each in clients:
        await each.stop()
    late = await gateway(host.toml, clock)
    await late.services.spending.tend_rentals()
    assert not late.services.own_rentals.keeper.rented
    assert [lease.state for lease in read_leases(late.services.ledger.location, 0)] == ["released"]


async def test_workers_on_another_machine_keep_their_objects(
    renting, gateway, clock, backends, tmp_path, monkeypatch
):
    if backends == "embedded":
        pytest.skip("machines share no file")
    host, _ = await renting()
    monkeypatch.setattr(socket, "gethostname", lambda: "another")
    other = await gateway(host.toml, clock, state=f"sqlite:///{tmp_path}/private.db")
    await other.services.spending.tend_rentals()
    assert len(live(host)) == 1


async def test_a_deletion_that_the_holder_did_not_hear_of_stops_the_rent(renting, clock, monkeypatch):
    _, clients = await renting(budget=0, bursts=0)
    body = {"model": f"models/{MODEL}", "ttl": "36000s", "contents": question(0)["contents"]}
    name = (await clients[0].post(body, "/v1beta/cachedContents")).json["name"]
    await pause(clients, clock, 600, 600)
    link = clients[1].services.link
    with monkeypatch.context() as outage:
        outage.setattr(link, "tell", lambda *_, **__: None)
        assert (await clients[1].send("DELETE", f"/v1beta/{name}")).status == 200
    link.up = False  # it connects again at its next beat
    await until(lambda: link.up)
    await pause(clients, clock, 39_600, 3600)
    for each in clients:
        rows = await each.rows()
    assert [round(row["duration_s"]) for row in rows if row["kind"] == "rent"] == [600]


async def test_a_ping_that_is_under_way_at_the_end_has_its_row(pinging, gateway, clock):
    host, clients = await pinging()
    for turn in range(7):
        await ask(clients[0], turn)
        await pause(clients, clock, 429 * (turn < 6), 143)
    before, host.base_s = len(pings(host)), 30
    clock.advance(286)
    await until(lambda: len(pings(host)) > before)
    await clients[0].stop()
    assert [row["kind"] for row in await clients[1].rows()].count("ping") == before + 1
