import pytest

from tests.support.gateway import answer, chat, pool, stream, words
from warmlane.sim import Endpoint, Prices, Router, presets

MODEL, PATH = "maker/model", "/api/v1/chat/completions"
PROMPT = words(5000)


@pytest.fixture
async def routed(gateway, serve, clock):
    def endpoint(name, price, quantization="fp8", zdr=False, **fields):
        host = presets.reseller(prices=Prices(price, 2), clock=clock, **fields)
        return Endpoint(host, f"{name.lower()}/{quantization}", name, quantization, zdr)

    endpoints = [
        endpoint("Tiny", 0.1, "int4"),
        endpoint("Cheap", 0.5, context=20_000),
        endpoint("Middle", 0.7),
        endpoint("Dear", 1.0),
        endpoint("Dearer", 1.1),
        endpoint("Private", 2.0, zdr=True),
    ]
    router = Router(models={MODEL: endpoints}, sticky_s=0, clock=clock, api_key="k")
    [url] = await serve(router)
    router.hosts, router.url = {each.provider_name: each.host for each in endpoints}, url
    router.client = await gateway(f'[providers.openrouter]\nurl = "{url}"', clock)

    async def ask(text=PROMPT, model=MODEL, **fields):
        reply = await router.client.post(
            chat(text, model=model, **fields), f"/openrouter{PATH}", {"Authorization": "Bearer k"}
        )
        assert reply.status == 200
        return reply.json["provider"]

    router.ask = ask
    return router


async def test_calls_are_pinned_to_the_cheapest_host_of_full_precision(routed):
    assert [await routed.ask() for _ in range(6)] == ["Cheap"] * 6
    assert routed.calls[-1].json["provider"] == {"order": ["cheap/fp8"], "allow_fallbacks": False}
    assert sum(call.method == "GET" for call in routed.calls) == 1
    rows = await routed.client.rows()
    assert {row["upstream"] for row in rows} == {"/openrouter/cheap/fp8"}
    assert all(row["billed_nano_usd"] == row["computed_nano_usd"] for row in rows)
    assert all(row["cache_read_tokens"] for row in rows[1:])


@pytest.mark.parametrize(
    ("wishes", "host"),
    [
        ({"ignore": ["cheap"]}, "Middle"),
        ({"only": ["dear", "private"]}, "Dear"),
        ({"quantizations": ["int4", "fp8"]}, "Tiny"),
        ({"zdr": True}, "Private"),
    ],
)
async def test_the_clients_limits_win(routed, wishes, host):
    assert [await routed.ask(provider=wishes) for _ in range(3)] == [host] * 3
    assert all(
        wishes.items() <= call.json["provider"].items() for call in routed.calls if call.method == "POST"
    )
    assert await routed.ask(words(5000, seed=1)) == "Cheap"


@pytest.mark.parametrize("own", [{"order": ["dear"]}, {"sort": "price"}, {"allow_fallbacks": False}])
async def test_the_clients_own_routing_is_left_alone(routed, own):
    await routed.ask(provider=own)
    assert [call.json["provider"] for call in routed.calls] == [own]


async def test_we_fail_over_and_at_last_leave_it_to_the_router(routed):
    routed.hosts["Cheap"].fail(503)
    assert await routed.ask() == "Middle"
    for name in ("Tiny", "Cheap", "Middle", "Dear", "Dearer"):
        routed.hosts[name].fail(503, times=None)
    assert await routed.ask(words(5000, seed=1)) == "Private"
    assert "provider" not in routed.calls[-1].json
    assert (await routed.client.rows())[-1]["upstream"] == "/openrouter/private/fp8"


async def test_a_host_with_too_short_a_context_is_passed_over(routed):
    assert await routed.ask(words(30_000)) == "Middle"
    assert len(await routed.client.rows()) == 1


async def test_a_host_that_does_not_deliver_is_left(routed):
    routed.hosts["Cheap"].discounts = False
    assert [await routed.ask() for _ in range(10)][-3:] == ["Middle"] * 3


async def test_without_a_list_requests_still_go_through_with_a_session(routed):
    routed.fail(500, times=None, path="endpoints")
    await routed.ask()
    assert routed.calls[-1].json.keys() == {"model", "messages", "session_id"}


async def test_watching_sends_nothing_but_the_request(routed, gateway):
    client = await gateway("[server]\nwatch = true\n" + pool("openrouter", [routed.url]))
    await client.post(chat(PROMPT, model=MODEL), PATH, {"Authorization": "Bearer k"})
    assert [call.json for call in routed.calls] == [chat(PROMPT, model=MODEL)]


async def test_hosts_are_passed_over_that_lack_a_parameter_or_fail_behind_padding(gateway, scripted):
    def listed(tag, price, *parameters):
        pricing = {"prompt": price, "completion": price}
        return {
            "tag": tag,
            "provider_name": tag,
            "pricing": pricing,
            "supported_parameters": ["seed", *parameters],
        }

    json_mode = "response_format"
    hosts = [listed("plain", "1e-7"), listed("broken", "1e-6", json_mode), listed("sound", "9e-6", json_mode)]
    failure = stream(b": OPENROUTER PROCESSING\n\n", b'data: {"error":{"code":502}}\n\n')
    router = await scripted(answer({"data": {"endpoints": hosts}}), failure)
    client = await gateway(pool("openrouter", [router]))
    reply = await client.post(chat(model=MODEL, stream=True, response_format={"type": "json_object"}))
    assert b"error" not in reply.body
    assert [each.json["provider"]["order"] for each in router.seen[1:]] == [["broken"], ["sound"]]
