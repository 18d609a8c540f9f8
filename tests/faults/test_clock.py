import pytest

from tests.support.gateway import answer, chat, pool

HOURS_S = 5 * 3600


@pytest.mark.parametrize("jump_s", [HOURS_S, -HOURS_S])
@pytest.mark.parametrize("fault", ["429", "not_http"])
async def test_a_host_is_tried_again_soon_after_the_clock_jumps(rig, clock, fault, jump_s):
    users, client, _ = await rig(clock=clock)

    async def hosts_used(name):
        prompts = [[{"role": "user", "content": f"{name} {number}"}] for number in range(4)]
        entries = [await users.ask(0, messages=messages) for messages in prompts]
        assert {entry.outcome for entry in entries} == {"ok"}
        return {entry.visits[0].host for entry in entries}

    await users.ask(0, faults=[fault])
    assert await hosts_used("before") == {1}
    clock.now += jump_s
    assert 0 in await hosts_used("after")
    assert min(row["duration_s"] for row in await client.rows()) >= 0


async def test_an_edit_is_not_suspended_for_longer_when_the_clock_is_set_back(gateway, scripted, clock):
    host = await scripted(answer({}, 400))
    client = await gateway(pool("openai-compatible", [host]), clock)
    for jump_s in (0, -HOURS_S, 0):
        await client.post(chat(stream=True))
        clock.now += jump_s
    assert ["stream_options" in seen.json for seen in host.seen] == [True, False, False, True]
