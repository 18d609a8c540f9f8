"""Following the KV events that vLLM and SGLang publish over ZeroMQ."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING

from warmlane.core.errors import InputError
from warmlane.engines.kv_tally import CacheNews, Tally

if TYPE_CHECKING:
    from zmq.asyncio import Socket

__all__ = ["CacheNews", "follow", "require_zmq"]

REPLAY_TIMEOUT_MS = 5000
HEARTBEAT_MS = 10_000  # a subscriber never writes, so it would not notice a machine that vanished


def require_zmq() -> None:
    try:
        import zmq  # noqa: F401
    except ImportError:
        raise InputError("KV events need the zmq extra: pip install '.[zmq]'") from None


async def follow(
    endpoint: str, replay_endpoint: str | None, on_news: Callable[[CacheNews], None], *, bind: bool = False
) -> None:
    """Report each batch of one publisher, which is one data-parallel rank, until cancelled.

    An engine listens only if its own endpoint has a `*` in it. Otherwise it connects, and we must `bind`.
    Batches from before we came are counted, but not reported: their evictions are not news.
    """
    require_zmq()
    import zmq

    if replay_endpoint:
        _open(zmq.DEALER, replay_endpoint).close()  # a bad address fails now, not at the first gap
    with _open(zmq.SUB, endpoint, bind=bind) as socket:
        socket.subscribe(b"")
        tally = Tally()
        report: Callable[[CacheNews], None] = _ignore
        while True:
            if (batch := await _receive(socket)) is None:
                continue
            sequence, payload = batch
            if sequence < tally.next_sequence:
                tally = Tally(restarted=True)
            if sequence > tally.next_sequence and replay_endpoint:
                tally = await _caught_up(tally, sequence, replay_endpoint, report)
            report = on_news
            report(tally.add(sequence, payload))


async def _caught_up(tally: Tally, until: int, endpoint: str, report: Callable[[CacheNews], None]) -> Tally:
    """Ask again for the last batch that we had, too. If it has changed, the gap hides a restart."""
    last = tally.next_sequence - 1
    async with aclosing(_replay(endpoint, max(0, last), until)) as batches:
        async for sequence, payload in batches:
            if sequence > last:
                report(tally.add(sequence, payload))
            elif sequence == last and not tally.ends_with(payload):
                return await _caught_up(Tally(restarted=True), until, endpoint, report)
    return tally


async def _replay(endpoint: str, start: int, until: int) -> AsyncGenerator[tuple[int, bytes]]:
    """A socket for each request, so that the rest of one answer is never taken for the next."""
    import zmq

    with _open(zmq.DEALER, endpoint) as socket:
        await socket.send_multipart([b"", start.to_bytes(8, "big")])
        # The end marker is the greatest sequence number.
        while await socket.poll(REPLAY_TIMEOUT_MS) and (batch := await _receive(socket)) and batch[0] < until:
            yield batch


async def _receive(socket: "Socket") -> tuple[int, bytes] | None:
    """The last two frames. What comes before them varies by socket and by release."""
    await asyncio.sleep(0)  # a socket with a backlog never yields to the loop
    frames = await socket.recv_multipart()
    if len(frames) < 2 or len(frames[-2]) != 8:
        return None
    return int.from_bytes(frames[-2], "big"), frames[-1]


def _open(kind: int, endpoint: str, *, bind: bool = False) -> "Socket":
    import zmq.asyncio

    socket = zmq.asyncio.Context.instance().socket(kind)
    socket.linger, socket.ipv6, socket.heartbeat_ivl = 0, int("[" in endpoint), HEARTBEAT_MS
    try:
        (socket.bind if bind else socket.connect)(endpoint)
    except zmq.ZMQError as error:
        socket.close()
        problem = f"cannot {'listen on' if bind else 'connect to'} {endpoint} for KV events"
        raise InputError(f"{problem}: {zmq.strerror(error.errno or 0)}") from None
    return socket


def _ignore(news: CacheNews) -> None:
    pass
