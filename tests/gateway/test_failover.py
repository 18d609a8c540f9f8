import asyncio
from contextlib import suppress

import aiohttp
import pytest

from tests.support.gateway import answer, chat, hang_up, pool, stream, words

OVERLOADED = b'event: error\ndata: {"type":"error","error":{"type":"overloaded_error","message":"x"}}\n\n'
GEMINI_429 = {"error": {"code": 429, "details": [{"@type": "google.rpc.RetryInfo", "retryDelay": "30s"}]}}


def counts(hosts):
    return [len(host.seen) for host in hosts]


@pytest.mark.parametrize(
    "fault",
    [[answer({}, status)] for status in (404, 408, 429, 500, 503, 529)]
    + [[hang_up] * 2, [stream(then=hang_up)] * 2, [stream(OVERLOADED)]],
)
async def test_a_failure_before_the_first_byte_goes_elsewhere_and_stays_there(
    gateway, scripted, clock, fault
):
    hosts = [await scripted(), await scripted()]
    client = await gateway(pool("vllm", hosts), clock)
    await client.post(chat("a"))
    hosts[0].script += fault
    reply = await client.post(chat("a", "b", "c"))
    assert reply.status == 200
    clock.now += 120
    assert (await client.post(chat("a", "b", "c"))).upstream == reply.upstream
    assert (await client.post(chat("a", "b", "c", "d", "e"))).upstream == reply.upstream
    assert counts(hosts) == [1 + len(fault), 3]
    attempts = [
        row for row in await client.rows() if row["request_id"] == reply.headers["x-warmlane-request-id"]
    ]
    assert [(row["number"], row["final"]) for row in attempts] == [
        (number + 1, number == len(fault)) for number in range(len(fault) + 1)
    ]


async def test_a_bad_request_is_not_sent_around(gateway, scripted):
    hosts = [
        await scripted(answer({"error": {"code": "too_long", "message": "secret"}}, 400)),
        await scripted(),
    ]
    client = await gateway(pool("vllm", hosts))
    assert (await client.post(chat())).status == 400
    assert counts(hosts) == [1, 0]
    assert [(row["result"], row["error"]) for row in await client.rows()] == [("error", "too_long")]


@pytest.mark.parametrize(
    "limited",
    [
        answer({}, 429, {"Retry-After": "30"}),
        answer({}, 503, {"retry-after-ms": "30000"}),
        answer({}, 429, {"Retry-After": "Mon, 04 Jan 2027 01:00:30 GMT"}),
        answer(GEMINI_429, 429),
    ],
)
async def test_retry_after_is_obeyed(gateway, scripted, clock, limited):
    hosts = [await scripted(limited), await scripted()]
    client = await gateway(pool("vllm", hosts), clock)
    for number in range(5):
        assert (await client.post(chat(f"question {number}"))).status == 200
        clock.now += 7
    assert counts(hosts) == [1, 5]
    await client.post(chat("after the wait"))
    assert counts(hosts) == [2, 5]


async def test_a_short_wait_beats_losing_a_large_cache(gateway, scripted):
    hosts = [await scripted(), await scripted()]
    client = await gateway(pool("vllm", hosts))
    await client.post(chat("x" * 200_000))
    hosts[0].script.append(answer({}, 429, {"retry-after-ms": "20"}))
    assert (await client.post(chat("x" * 200_000, "b", "c"))).status == 200
    assert counts(hosts) == [3, 0]


async def test_an_unreachable_upstream_rests_then_is_tried_again(gateway, scripted, clock):
    hosts = [await scripted(), await scripted()]
    client = await gateway(pool("vllm", hosts), clock)
    await hosts[0].stop()
    for number in range(4):
        assert (await client.post(chat(f"question {number}"))).status == 200
    clock.now += 60
    await client.post(chat("later"))
    assert [row["error"] for row in await client.rows()] == ["unreachable", *[None] * 4, "unreachable", None]


async def test_a_stalled_upstream_times_out(gateway, scripted):
    hosts = [await scripted(stream(asyncio.Event())), await scripted()]
    client = await gateway("[server]\ntimeout_s = 1\n" + pool("vllm", hosts))
    assert (await client.post(chat())).status == 200
    assert [row["error"] for row in await client.rows()] == ["timeout", None]


async def test_when_all_fail_the_client_hears_the_most_useful_error(gateway, scripted):
    hosts = [await scripted(answer(b"slow down", 429, {"Retry-After": "9"})), await scripted(answer({}, 404))]
    hosts.append(await scripted())
    await hosts[2].stop()
    client = await gateway(pool("vllm", hosts))
    reply = await client.post(chat())
    assert (reply.status, reply.body, reply.headers["Retry-After"]) == (429, b"slow down", "9")
    assert [row["final"] for row in await client.rows()] == [True, False, False]


async def test_with_no_upstream_in_reach_the_error_names_it(gateway, scripted):
    host = await scripted()
    await host.stop()
    reply = await (await gateway(pool("vllm", [host]))).post(chat(), "/v1/messages")
    assert (reply.status, reply.json["error"]["type"]) == (502, "api_error")
    assert f"{host.url[7:]} could not be reached" in reply.json["error"]["message"]


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
@pytest.mark.parametrize("fault", [hang_up, answer({}, 503)])
async def test_a_relayed_request_that_may_have_arrived_is_never_repeated(gateway, scripted, method, fault):
    hosts = [await scripted(answer({}), fault), await scripted()]
    client = await gateway(pool("vllm", hosts))
    await client.send("GET", "/v1/batches")  # so that the next request reuses a connection
    assert (await client.send(method, "/v1/batches", b"{}")).status in (502, 503)
    assert counts(hosts) == [2, 0]


async def test_a_relayed_request_that_cannot_have_arrived_goes_elsewhere(gateway, scripted):
    hosts = [await scripted(), await scripted()]
    await hosts[0].stop()
    assert (await (await gateway(pool("vllm", hosts))).send("POST", "/v1/batches", b"{}")).status == 200


async def test_an_edit_that_draws_a_400_is_dropped_for_an_hour(gateway, scripted, clock):
    host = await scripted(answer({}, 400))
    client = await gateway(pool("openai-compatible", [host]), clock)
    for wait_s in (3500, 200, 0):
        assert (await client.post(chat(stream=True))).status == 200
        clock.now += wait_s
    assert ["stream_options" in seen.json for seen in host.seen] == [True, False, False, True]


@pytest.mark.parametrize(
    "refused", [{"stream_options"}, {"prompt_cache_key"}, {"stream_options", "prompt_cache_key"}]
)
async def test_only_the_edits_that_a_host_refuses_stay_out(gateway, scripted, refused):
    host = await scripted()
    host.usual = lambda request: answer({}, 400 if refused & host.seen[-1].json.keys() else 200)(request)
    client = await gateway(pool("openai", [host]))
    body = chat(words(3000), model="gpt-5", stream=True)
    for _ in range(5):
        sent = len(host.seen)
        assert (await client.post(body)).status == 200
    assert host.seen[0].json.keys() - body.keys() == {"stream_options", "prompt_cache_key"}
    assert [seen.json.keys() for seen in host.seen[sent:]] == [host.seen[0].json.keys() - refused]


async def test_an_edit_is_not_blamed_for_the_clients_own_400(gateway, scripted):
    host = await scripted(answer({}, 400), answer(b"still bad", 400))
    client = await gateway(pool("openai-compatible", [host]))
    assert (await client.post(chat(stream=True))).body == b"still bad"
    await client.post(chat(stream=True))
    assert ["stream_options" in seen.json for seen in host.seen] == [True, False, True]


async def test_a_host_that_keeps_cutting_its_streams_is_left(gateway, scripted):
    hosts = [await scripted(), await scripted()]
    hosts[0].usual = stream(b'data: {"choices":[{"delta":{"content":"a"}}]}\n\n', then=hang_up)
    client = await gateway(pool("vllm", hosts))
    for _ in range(6):
        with suppress(aiohttp.ClientError):
            await client.post(chat(words(2000), stream=True))
    assert (len(hosts[0].seen), len(hosts[1].seen)) == (2, 4)


@pytest.mark.parametrize(("part", "step"), [("warmth", "_walk"), ("learnt", "observe")])
async def test_a_fault_of_ours_costs_neither_the_reply_nor_its_row(gateway, scripted, part, step):
    client = await gateway(pool("vllm", [host := await scripted()]))
    owner = getattr(client.services.dispatcher, part)
    sound = getattr(owner, step)
    setattr(owner, step, lambda *args, **options: sound(*args) if args[1] == b"" else 1 / 0)
    assert (await client.post(chat())).status == 200
    assert host.seen[0].json == chat()
    assert [row["result"] for row in await client.rows()] == ["ok"]


async def test_a_failing_upstream_is_logged_once_and_shown_as_down(gateway, scripted, clock, caplog):
    dead, sound = await scripted(), await scripted()
    await dead.stop()
    client = await gateway(pool("vllm", [dead, sound]), clock)
    for seed in range(3):
        await client.post(chat(words(100, seed)))
    await client.rows()
    clock.advance(300)
    assert caplog.text.count("a call failed: no reply, unreachable") == 1
    name = dead.url.replace("http://", "vllm@")
    assert (
        f'warmlane_upstream_up{{upstream="{name}"}} 0.0'
        in (await client.send("GET", "/metrics")).body.decode()
    )
