import asyncio
import base64
import json
import os
import random
import subprocess
import time

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support import processes
from tests.support.gateway import CHAT, answer, chat, pool, words
from warmlane import sim
from warmlane.ledger import Selection, read_report
from warmlane.ledger.leases import read_leases
from warmlane.sim import presets

pytestmark = pytest.mark.usefixtures("backends")

MODEL = "gemini-2.5-flash"
PATH = f"/v1beta/models/{MODEL}:generateContent"
VERTEX = f"/v1/projects/p/locations/europe-west4/publishers/google/models/{MODEL}:generateContent"
DOCUMENT = {"text": words(20_000)}
KEYED = 'api_key_env = "KEY"'


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("KEY", "ours")


def question(number, document=DOCUMENT, **fields):
    return {"contents": [{"role": "user", "parts": [document, {"text": f"Question {number}?"}]}], **fields}


@pytest.fixture
def renting(gateway, serve, clock):
    async def start(host, provider="gemini", budget=10, extra=KEYED, path=PATH):
        host.clock, host.reply = clock, "ok"
        host.toml = f"[caching]\nrent_usd_per_day = {budget}\n" + pool(provider, await serve(host), extra)
        client = host.client = await gateway(host.toml, clock)

        async def pause(seconds):
            await client.services.own_rentals.keeper.idle()
            for step in [30] * int(seconds // 30) + [seconds % 30]:
                clock.advance(step)
                await client.services.spending.tend_rentals()

        async def ask(body, wait_s=30):
            assert (await client.post(body, path)).status == 200
            await pause(wait_s)

        host.ask, host.pause = ask, pause
        return host

    return start


def live(host):
    return [each for each in host.rentals.values() if each.live(host.clock())]


def baseline_usd(times, seed, ttl_s):
    """The same traffic straight to a host: never renting, or renting for a fixed time."""
    host, rental = presets.gemini(hit_share=0.5, seed=seed), None
    for number, now in enumerate(times):
        if ttl_s and not (rental and rental.live(now)):
            rental = host.rent(20_000, now, now + ttl_s)
        host.run(
            sim.Prompt.of(
                [*range(20), ("question", number)], [1000] * 20 + [3], rented=20_000 * bool(rental)
            ),
            now,
            1,
        )
    return host.totals(times[-1] + 7200).cost_usd


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("delete_stops_rent", [True, False])
async def test_bursts_cost_less_than_never_renting_and_than_a_fixed_hour(
    renting, clock, seed, delete_stops_rent
):
    host = await renting(presets.gemini(hit_share=0.5, seed=seed, delete_stops_rent=delete_stops_rent))
    rng, times = random.Random(seed), []
    for _ in range(5):
        moments = sorted(rng.uniform(0, 600) for _ in range(20))
        for at, following in zip(moments, [*moments[1:], 7800], strict=True):
            times.append(clock.now)
            await host.ask(question(len(times)), following - at)
    ours, never, hour = host.totals().cost_usd, baseline_usd(times, seed, 0), baseline_usd(times, seed, 3600)
    print(f"ours {ours / never:.2f} of never renting, {ours / hour:.2f} of a fixed hour")
    assert ours < min(never, hour)
    assert not live(host)
    await host.client.rows()
    totals = read_report(host.client.services.ledger.location, Selection()).totals
    assert ours <= totals.cost_usd * 1.001
    assert totals.cost_usd == pytest.approx(ours, rel=0.08 if delete_stops_rent else 0.001)


@pytest.mark.parametrize("mime_type", ["video/mp4", "audio/wav", "application/pdf"])
async def test_media_is_rented_with_the_system_prompt_and_tools(renting, mime_type):
    host = await renting(presets.gemini(hit_share=0, rent_minimum=1024))
    media = {"inlineData": {"mimeType": mime_type, "data": base64.b64encode(bytes(3000)).decode()}}
    setup = {
        "tools": [{"functionDeclarations": [{"name": "f"}]}],
        "systemInstruction": {"parts": [{"text": words(1100)}]},
    }
    for number in range(8):
        await host.ask(setup | question(number, media, generationConfig={"temperature": 0}))
    first, last = host.calls[0], host.calls[-1 if host.calls[-1].method == "POST" else -2]
    assert last.json.keys() == {"contents", "generationConfig", "cachedContent"}
    assert last.json["contents"] == [{"role": "user", "parts": [{"text": "Question 7?"}]}]
    assert last.usage.input == first.usage.input > last.usage.read > first.usage.input - 10
    await host.client.stop()
    assert (len(host.rentals), live(host)) == (1, [])


@pytest.mark.parametrize(("hit_share", "budget", "extra"), [(1, 10, KEYED), (0, 0, KEYED), (0, 10, "")])
async def test_nothing_is_rented_without_need_budget_or_our_own_key(renting, hit_share, budget, extra):
    host = await renting(presets.gemini(hit_share=hit_share), budget=budget, extra=extra)
    for number in range(12):
        await host.ask(question(number))
    assert not host.rentals


async def test_a_vanished_object_is_resent_inline(renting, clock):
    host = await renting(presets.gemini(hit_share=0))
    for number in range(6):
        await host.ask(question(number), 5)
    host.release(*live(host), clock.now)
    await host.ask(question(9), 5)
    inference = [call for call in host.calls if call.path == PATH]
    assert [call.status for call in inference[-2:]] == [403, 200]
    assert inference[-1].json == question(9)


async def test_the_minimum_is_learnt_from_the_hosts_error(renting):
    host = await renting(presets.gemini(hit_share=0, rent_minimum=50_000))
    for number in range(16):
        await host.ask(question(number, {"text": words(5000, seed=number // 8)}))
    assert sum(call.path.endswith("cachedContents") for call in host.calls) == 1


async def test_the_budget_holds_under_concurrency_and_a_restart(renting, gateway, clock):
    host = await renting(presets.gemini(hit_share=0, delete_stops_rent=False), budget=0.02)
    for _ in range(2):
        for number in range(6):
            bodies = [question(number, {"text": words(20_000, seed=each)}) for each in range(8)]
            await asyncio.gather(*(host.client.post(body, PATH) for body in bodies * 2))
            clock.advance(20)
        await host.client.stop()
        host.client = await gateway(host.toml, clock)
    spent = host.totals(clock.now + 86_400).rent_usd + sum(
        host.creation_usd(each.tokens) for each in host.rentals.values()
    )
    assert 0.01 < spent <= 0.02


async def test_moonshot_objects_are_named_in_a_header(renting):
    model = "moonshot-v1-128k"
    prices = "prices = { input = 8.33, output = 8.33, cache_read = 0, storage_per_hour = 83.3 }"
    host = await renting(presets.moonshot(model), "moonshot", extra=f"{KEYED}\n{prices}", path=CHAT)
    for number in range(30):
        await host.ask(chat(f"Question {number}?", system=words(5000), model=model), 10)
    assert all(call.usage.read >= 5000 for call in host.calls[-20:])
    assert len(host.rentals) == 1


async def test_vertex_uses_google_credentials_and_the_customers_key(renting, scripted, tmp_path, monkeypatch):
    oauth = await scripted(answer({"access_token": "minted", "expires_in": 3600}))
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {
        "type": "service_account",
        "client_email": "a@p.example",
        "project_id": "p",
        "token_uri": oauth.url,
    }
    (tmp_path / "account.json").write_text(json.dumps(account | {"private_key": pem.decode()}))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
    kms_key = "projects/p/locations/europe-west4/keyRings/r/cryptoKeys/k"
    extra = f'google_credentials = true\nkms_key = "{kms_key}"'
    host = await renting(presets.vertex(hit_share=0, api_key="minted"), "vertex", extra=extra, path=VERTEX)
    for number in range(8):
        await host.ask(question(number))
    assert live(host)[0].fields["encryptionSpec"] == {"kmsKeyName": kms_key}
    assert {call.status for call in host.calls} == {200}
    assert [call for call in host.calls if call.path == VERTEX][-1].usage.read >= 20_000


async def test_clients_objects_are_listed_flagged_and_released_only_on_request(renting, clock, tmp_path):
    clock.now = time.time() - 1200
    host = await renting(presets.gemini())
    made = {"model": f"models/{MODEL}", "ttl": "7200s", "contents": [{"parts": [DOCUMENT]}]}
    names = [(await host.client.post(made, "/v1beta/cachedContents")).json["name"] for _ in range(3)]
    clock.advance(1190)
    await host.client.post({"cachedContent": names[0], **question(1)}, PATH)
    await host.client.send("DELETE", f"/v1beta/{names[2]}")
    await host.client.stop()
    (tmp_path / "config.toml").write_text(host.toml)

    async def rentals(*more):
        command = [
            *processes.WARMLANE,
            "rentals",
            "--json",
            "--ledger",
            host.client.services.ledger.location,
            *more,
        ]
        return json.loads(await asyncio.to_thread(subprocess.check_output, command))["rentals"]

    listed = {each["name"]: each for each in await rentals()}
    assert {name: each["idle"] for name, each in listed.items()} == {names[0]: False, names[1]: True}
    assert listed[names[1]]["rent_usd"] == pytest.approx(0.02 / 3, rel=0.05)
    assert len(live(host)) == 2
    left = await rentals("--config", tmp_path / "config.toml", "--release", listed[names[1]]["id"])
    assert ([each["name"] for each in left], len(live(host))) == (names[:1], 1)


STEPS = {
    "before the object is made": (503, "POST"),
    "before its name is known": ("stall", "POST"),
    "while it is in use": (None, None),
    "while it is being extended": ("stall", "PATCH"),
    "while it is being deleted": (503, "DELETE"),
}


@pytest.mark.parametrize(("fault", "method"), STEPS.values(), ids=STEPS)
async def test_kill_9_leaves_no_object_unaccounted_for(
    gateway, serve, clock, tmp_path, stores, stack, fault, method
):
    clock.now = time.time()
    host = presets.gemini(hit_share=0, clock=clock)
    theirs = host.rent(
        5000, clock.now, clock.now + 9999, account="ours", fields={"displayName": "warmlane-theirs"}
    )
    reached, receive = asyncio.Event(), host.receive

    def interfere(call):
        if call.method == method and "cachedContents" in call.path and not reached.is_set():
            host.fail(fault)
            reached.set()
        receive(call)

    host.receive = interfere
    toml = "[caching]\nrent_usd_per_day = 10\n"
    toml += "[providers.gemini.cache]\nrental = { api = 'gemini', min_ttl_s = 5 }\n"
    (tmp_path / "config.toml").write_text(toml := toml + pool("gemini", await serve(host), KEYED))
    ledger = stores["ledger"]
    process = await asyncio.to_thread(
        stack.enter_context, processes.serve("--config", tmp_path / "config.toml", ledger=ledger)
    )
    other = await gateway()
    async with asyncio.timeout(60):
        for number in range(1000):
            used = any(b'"cachedContent"' in call.body for call in host.calls)
            if reached.is_set() or (used and not method):
                break
            if not (used and method == "DELETE"):
                await other.session.post(process.url + PATH, json=question(number))
            await asyncio.sleep(0.1)
    os.kill(process.pid, 9)
    await asyncio.to_thread(os.waitpid, process.pid, 0)
    clock.now = time.time()
    restarted = await gateway(toml, clock)
    await restarted.services.spending.tend_rentals()
    assert live(host) == [theirs]
    clock.advance(200)
    await restarted.services.spending.tend_rentals()
    await restarted.services.spending.tend_rentals()
    leases = read_leases(ledger, 0)
    assert {lease.state for lease in leases} == {"released"}
    assert {f"cachedContents/{id}" for id in host.rentals if id != theirs.id} <= {
        lease.name for lease in leases
    }
    charged = [row for row in await restarted.rows() if row["kind"] == "rent"]
    assert len(charged) == sum(bool(lease.name) for lease in leases)


async def test_running_rent_is_booked_by_the_hour_and_once(renting, clock):
    host = await renting(presets.gemini(), budget=0)
    body = {"model": f"models/{MODEL}", "ttl": "12600s", "contents": [{"role": "user", "parts": [DOCUMENT]}]}
    assert (await host.client.post(body, "/v1beta/cachedContents")).status == 200
    for seconds, hours in ((7300, [1, 1]), (7300, [1, 1, 1, 0.5])):
        await host.pause(seconds)
        rents = [row["computed_nano_usd"] for row in await host.client.rows() if row["kind"] == "rent"]
        assert [rent / rents[0] for rent in rents] == pytest.approx(hours, abs=0.01)
