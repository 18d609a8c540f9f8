"""KV events from a publisher of our own, which sends vLLM's captured frames among others."""

import asyncio
import base64
import json
import sys

import pytest
import zmq.asyncio
from msgspec.msgpack import encode

from tests.support.needs import shared
from tests.support.processes import HOST, free_port
from warmlane.core.errors import InputError
from warmlane.engines import kv_events
from warmlane.engines.kv_batches import events_in
from warmlane.engines.kv_events import CacheNews, follow, require_zmq
from warmlane.engines.kv_tally import Tally


def stored(*hashes, **more):
    return {"type": "BlockStored", "block_hashes": hashes, "token_ids": [7] * 16, "block_size": 16} | more


def removed(*hashes, **more):
    return {"type": "BlockRemoved", "block_hashes": hashes} | more


def batch(*events):
    return encode([1.0, events, None])


def captured():
    lines = shared("engine-captures/vllm-kv-events.jsonl").read_text().splitlines()
    return [[base64.b64decode(frame) for frame in json.loads(line)["frames_b64"]] for line in lines]


class Publisher:
    def __init__(self, stack, topic_in_replay):
        context = zmq.asyncio.Context.instance()
        self.live, self.replay = (stack.enter_context(context.socket(k)) for k in (zmq.XPUB, zmq.ROUTER))
        for socket in (self.live, self.replay):
            socket.linger = 0
            socket.bind(f"tcp://{HOST}:0")
        self.topic = [b"kv"] if topic_in_replay else []
        self.kept, self.news = {}, asyncio.Queue()

    async def send(self, sequence, *events):
        self.lose(sequence, *events)
        await self.live.send_multipart([b"kv", sequence.to_bytes(8, "big"), self.kept[sequence]])

    def lose(self, sequence, *events):
        self.kept[sequence] = batch(*events)

    async def serve_replays(self):
        while True:
            client, _, start = await self.replay.recv_multipart()
            later = [each for each in sorted(self.kept.items()) if each[0] >= int.from_bytes(start, "big")]
            for sequence, payload in [*later, (2**64 - 1, b"")]:
                await self.replay.send_multipart(
                    [client, b"", *self.topic, sequence.to_bytes(8, "big"), payload]
                )

    async def heard(self, count=1):
        return [await self.news.get() for _ in range(count)]


@pytest.fixture
def publisher(stack):
    async def start(*, replays=True, answers=True, topic_in_replay=True):
        engine = Publisher(stack, topic_in_replay)
        replay = engine.replay.last_endpoint.decode() if replays else None
        jobs = [follow(engine.live.last_endpoint.decode(), replay, engine.news.put_nowait)]
        tasks = [asyncio.create_task(job) for job in jobs + ([engine.serve_replays()] if answers else [])]
        stack.push_async_callback(asyncio.wait, tasks)
        for task in tasks:
            stack.callback(task.cancel)
        await engine.live.recv()  # the subscription
        return engine

    return start


async def test_captured_frames_with_their_gap(publisher):
    engine = await publisher(replays=False)
    for frames in captured():
        await engine.live.send_multipart(frames)
    assert await engine.heard(4) == [
        CacheNews(32, 0, cleared=True, complete=True),
        CacheNews(64, 0, cleared=False, complete=True),
        CacheNews(96, 0, cleared=False, complete=True),
        CacheNews(32, 32, cleared=False, complete=False),
    ]


def test_tokens_and_salts_are_not_decoded():
    events = repr(events_in(captured()[2][2]))
    assert "BlockStored" in events
    assert "tenant-a" not in events
    assert "9690" not in events


@pytest.mark.parametrize("hashes", [(1, 2**64 - 1), (-5, 5), (b"a" * 32, b"b" * 32)])
@pytest.mark.parametrize("tail", [[], ["GPU"], [None, "more"]])
def test_the_older_encoding(hashes, tail):
    tally, store = Tally(), ["BlockStored", hashes, None, [7] * 32, 16, None, *tail]
    assert tally.add(0, encode([1.0, [store, ["Unheard", 1]]])) == CacheNews(32, 0, False, True)
    assert tally.add(1, batch(["BlockRemoved", hashes[:1], *tail])) == CacheNews(16, 16, False, True)
    assert tally.add(2, batch(["AllBlocksCleared"])) == CacheNews(0, 0, True, True)


def test_other_tiers_groups_and_repeats_are_not_counted():
    events = [
        stored(1, 2, group_idx=1),
        stored(1, group_idx=1),
        stored(1, 2, group_idx=0),
        stored(3, medium="CPU"),
    ]
    events += [removed(1, group_idx=0), removed(2, group_idx=1, medium="CPU_PINNED")]
    assert Tally().add(0, batch(*events)) == CacheNews(32, 0, False, True)


@pytest.mark.parametrize("payload", [b"", b"\xc1", encode({"a": 1}), batch([]), batch(stored("x")), batch(3)])
def test_a_garbled_batch_is_a_gap_until_the_next_clearing(payload):
    tally = Tally()
    tally.add(0, batch(stored(1)))
    assert tally.add(1, payload) == CacheNews(0, 0, False, False)
    assert tally.add(2, batch({"type": "AllBlocksCleared"}, stored(2))) == CacheNews(16, 0, True, True)


@pytest.mark.parametrize("topic_in_replay", [True, False])
async def test_a_gap_is_filled_once(publisher, topic_in_replay):
    engine = await publisher(topic_in_replay=topic_in_replay)
    await engine.live.send_multipart([b"noise"])
    await engine.send(0, stored(1, 2))
    engine.lose(1, removed(1))
    await engine.send(2, stored(3))
    await engine.send(3, stored(4))
    news = await engine.heard(4)
    assert [(each.resident_tokens, each.evicted_tokens) for each in news] == [
        (32, 0),
        (16, 16),
        (32, 0),
        (48, 0),
    ]
    assert all(each.complete and not each.cleared for each in news)


async def test_history_is_counted_but_is_not_news(publisher):
    engine = await publisher()
    engine.lose(0, stored(1, 2))
    engine.lose(1, removed(1))
    await engine.send(2, stored(3))
    assert await engine.heard() == [CacheNews(32, 0, False, True)]


@pytest.mark.parametrize("answers", [True, False])
async def test_a_gap_that_cannot_be_filled(publisher, monkeypatch, answers):
    if not answers:
        monkeypatch.setattr(kv_events, "REPLAY_TIMEOUT_MS", 10)
    engine = await publisher(answers=answers)
    await engine.send(0, stored(1, 2))
    await engine.send(5, stored(3))
    assert (await engine.heard(2))[1] == CacheNews(16, 0, False, False)


@pytest.mark.parametrize("lost", [0, 1, 3])
async def test_a_restart_is_seen_even_when_its_first_batches_are_lost(publisher, lost):
    engine = await publisher()
    await engine.send(0, stored(100))
    await engine.send(1, stored(101))
    await engine.heard(2)
    engine.kept.clear()
    for sequence in range(lost):
        engine.lose(sequence, stored(sequence))
    await engine.send(lost, stored(lost))
    assert await engine.heard(lost + 1) == [CacheNews(16 * (n + 1), 0, n == 0, True) for n in range(lost + 1)]


async def test_bad_addresses_and_a_missing_extra(monkeypatch):
    for endpoints in (("nonsense", None), (f"tcp://{HOST}:{free_port()}", "nonsense")):
        with pytest.raises(InputError, match="cannot connect to nonsense"):
            await follow(*endpoints, print)
    monkeypatch.setitem(sys.modules, "zmq", None)
    with pytest.raises(InputError, match=r"\[zmq\]"):
        require_zmq()
