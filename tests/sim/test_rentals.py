"""Gemini's implicit cache, and the rented objects of Gemini, Vertex and Moonshot."""

import pytest

from tests.sim.client import CHAT, GENERATE, chat, user, words
from warmlane.sim import presets

OBJECTS = "/v1beta/cachedContents"
REGION = "/v1beta1/projects/p/locations/us-east1"
KEY = {"encryptionSpec": {"kmsKeyName": "projects/p/locations/us-east1/keyRings/r/cryptoKeys/k"}}


def turn(text, role="user"):
    return {"role": role, "parts": [{"text": text}]}


DOCUMENT = {"model": "models/gemini-2.5-flash", "contents": [turn(words(5000))], "ttl": "300s"}
ON_VERTEX = DOCUMENT | {"model": "projects/p/locations/us-east1/publishers/google/models/gemini-2.5-flash"}


@pytest.fixture
async def gemini(start):
    return await start(presets.gemini())


async def make(client, body=DOCUMENT, path=OBJECTS):
    got = await client.post(path, body)
    assert got.status == 200, got.text
    return got.json["name"]


def using(name, text="?"):
    return {"cachedContent": name, "contents": [turn(text)]}


async def test_opting_out_stops_writes_but_not_reads(gemini, start):
    body = {"contents": DOCUMENT["contents"]}
    off = body | {"cacheControl": {"mode": "OFF"}}
    assert [(await gemini.use(GENERATE, each))[0] for each in (off, body, off)] == [0, 0, 4096]
    assert "cacheControl" in await (await start(presets.vertex())).refusal(GENERATE, off)


async def test_signatures_and_files_belong_to_their_issuer(gemini, start):
    other = await start(presets.gemini())
    body = {"contents": [turn("hi")], "generationConfig": {"thinkingConfig": {}}}
    body["contents"].append((await gemini.post(GENERATE, body)).json["candidates"][0]["content"])
    file = (await gemini.post("/upload/v1beta/files", data=b"x")).json["file"]
    shown = {"contents": [{"parts": [{"file_data": {"file_uri": file["uri"]}}]}]}
    for each, status in ((body, 400), (shown, 403)):
        await gemini.use(GENERATE, each)
        await other.refusal(GENERATE, each, status)


async def test_a_stream_without_sse_is_an_array(gemini):
    got = await gemini.post("/v1beta/models/m:streamGenerateContent", {"contents": [turn("hi")]})
    assert got.json[-1]["candidates"][0]["finishReason"] == "STOP"


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"contents": [turn(words(97))]}, "too small. total_token_count=97, min_total_token_count=1024"),
        ({"contents": [turn(words(5000)), turn("ok", "model")]}, "model turn"),
        ({"systemInstruction": {"parts": [{"inlineData": {"mimeType": "image/png"}}]}}, "only text"),
        ({"ttl": "5m"}, "duration"),
        ({"expireTime": "2030-01-01T00:00:00Z"}, "Only one"),
        (KEY, "encryptionSpec"),
    ],
)
async def test_refused_objects(gemini, change, complaint):
    assert complaint in await gemini.refusal(OBJECTS, DOCUMENT | change)
    assert not gemini.site.rentals


async def test_gemini_4_rents_nothing(start):
    await (await start(presets.gemini("gemini-4-flash"))).refusal(OBJECTS, DOCUMENT, 404)


@pytest.mark.parametrize(
    "beside", [{"system_instruction": turn("x")}, {"tools": [{"googleSearch": {}}]}, {"toolConfig": {"a": 1}}]
)
async def test_conflict(gemini, beside):
    refusal = await gemini.refusal(GENERATE, using(await make(gemini)) | beside)
    assert refusal.startswith("CachedContent can not be used with GenerateContent request")


async def test_an_object_has_one_model_and_one_owner(gemini):
    body = using(await make(gemini))
    assert "has to be the same" in await gemini.refusal("/v1beta/models/other:generateContent", body)
    await gemini.refusal(f"{GENERATE}?key=other", body, 403)
    assert (await gemini.send("GET", f"{OBJECTS}?key=other")).json == {}


async def test_use_neither_extends_an_object_nor_caches_what_follows(gemini, clock):
    body = using(await make(gemini), words(9000, "b"))
    for _ in range(2):
        clock.advance(149)
        assert await gemini.use(GENERATE, body) == (5000, 0)
    clock.advance(2)
    assert "not found" in await gemini.refusal(GENERATE, body, 403)


async def test_extension_counts_from_now_and_rent_follows(gemini, clock):
    path = f"/v1beta/{await make(gemini)}"
    clock.advance(200)
    assert (await gemini.send("PATCH", path, {"ttl": "9s", "displayName": "x"})).status == 400
    assert (await gemini.send("PATCH", f"{path}?updateMask=ttl", {"ttl": "1600s"})).status == 200
    clock.advance(9999)
    totals = gemini.site.totals()
    assert (totals.rent_usd, totals.tokens_usd) == pytest.approx((0.005 / 2, 0.005 * 0.3))
    assert [(await gemini.send(method, path)).status for method in ("GET", "DELETE")] == [403, 403]


async def test_default_and_past_expiry(gemini, clock):
    await make(gemini, DOCUMENT | {"ttl": None})
    await make(gemini, DOCUMENT | {"ttl": None, "expireTime": "2020-01-01T00:00:00.123456789Z"})
    assert [rental.rent_usd(clock() + 9999) for rental in gemini.site.rentals.values()] == [0.005, 0]


async def test_paging_survives_deletion(gemini):
    names, seen, token = {await make(gemini) for _ in range(3)}, set(), ""
    while token is not None:
        page = (await gemini.send("GET", f"{OBJECTS}?pageSize=2&pageToken={token}")).json
        token = page.get("nextPageToken")
        for each in page["cachedContents"]:
            seen.add(each["name"])
            assert (await gemini.send("DELETE", f"/v1beta/{each['name']}")).json == {}
    assert seen == names


async def test_vertex(start, clock):
    client, objects = await start(presets.vertex()), f"{REGION}/cachedContents"
    generate = f"{REGION}/publishers/google/models/gemini-2.5-flash:generateContent"
    await client.refusal(objects, DOCUMENT)
    await client.refusal(objects, ON_VERTEX | {"ttl": "59s"})
    await client.refusal(objects, ON_VERTEX | {"contents": [turn(words(2_600_000))]})
    for elsewhere in ("global", "europe-west4"):
        assert "region" in await client.refusal(objects.replace("us-east1", elsewhere), ON_VERTEX | KEY)

    name = await make(client, ON_VERTEX | KEY, objects)
    assert name.split("/")[1].isdigit()
    assert (await client.send("GET", f"/v1beta1/{name}")).json["encryptionSpec"] == KEY["encryptionSpec"]
    assert await client.use(generate, using(name)) == (5000, 0)
    await client.refusal(generate.replace("/p/", "/q/"), using(name), 404)
    clock.advance(300)
    assert "is expired" in await client.refusal(generate, using(name))


async def test_moonshot_legacy(start, clock):
    client, document = await start(presets.moonshot("moonshot-v1-128k")), user(words(5000))
    await client.refusal("/v1/caching", chat(document, model="moonshot-v1-128k"))
    made = (await client.post("/v1/caching", chat(document, model="moonshot-v1", ttl=60, name="ours"))).json
    name = made["id"]
    assert (await client.send("GET", "/v1/caching")).json["data"] == [made]

    header = {"X-Msh-Context-Cache": name}
    got = await client.post(
        CHAT, chat(document, user("?")), headers=header | {"X-Msh-Context-Cache-Reset-TTL": "90"}
    )
    assert (got.headers["Msh-Context-Cache-Id"], got.headers["Msh-Context-Cache-Token-Saved"]) == (
        name,
        "5000",
    )
    assert await client.use(CHAT, chat(user("something else")), headers=header) == (0, 0)

    clock.advance(80)
    by_message = chat({"role": "cache", "content": f"cache_id={name};reset_ttl=500"}, user("?"))
    assert await client.use(CHAT, by_message) == (5000, 0)
    await client.refusal(CHAT, by_message | {"tools": [{"type": "function", "function": {"name": "f"}}]})
    assert (await client.send("GET", f"/v1/caching/{name}")).json["expired_at"] == clock() + 500

    clock.advance(40)
    await client.send("DELETE", f"/v1/caching/{name}")
    await client.refusal(CHAT, by_message, 404)
    assert client.site.totals(clock() + 999).rent_usd == pytest.approx(0.005 * 2 * 10 / 7.2)
