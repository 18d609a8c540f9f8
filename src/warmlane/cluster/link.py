"""One gateway's end of the log: news goes out and comes in, in batches, off the request path."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct
from msgspec.msgpack import Decoder, Encoder

from warmlane.cluster.log import READ_AT_ONCE, START, Batches, Log, LogError, RefusedError
from warmlane.cluster.members import Members
from warmlane.core.errors import InputError

logger = logging.getLogger("warmlane")

News = TypeVar("News", bound=Struct)

GATHER_S = 0.01
BEAT_S = 1.0
SETTLE_BEATS = 1.5  # after which all who are alive have spoken
AGREE_S = 2
CATCH_UP_S = 0.05
KEPT_BATCHES, KEPT_BYTES = 10_000, 128 * 2**20
CATCH_UPS = 8  # at once


class Bulletin(Struct, array_like=True):
    sender: str
    number: int
    news: list[tuple[str, Raw]]


class Beat(Struct):
    pass


class Goodbye(Struct):
    pass


_encode, _decode = Encoder().encode, Decoder(Bulletin).decode


class Link:
    """With no log, the gateway is alone: nobody hears it, and it needs nobody's agreement."""

    def __init__(self, log: Log | None, on_fault: Callable[[str, Exception], None]) -> None:
        self.log, self.members, self.position, self._on_fault = log, Members(), START, on_fault
        self.up = False
        self.turnover = 0.0  # how many times over the log has been replaced by newer news
        self._usual_bytes = 0.0  # of a batch
        self.secret: bytes | None = None  # set ours before `start`; it becomes the one that all use
        self.on_beat: list[Callable[[], None]] = []
        self.on_news: Callable[[], None] = lambda: None
        self._handlers: dict[str, tuple[Decoder[Any], Callable[[Any, str], object]]] = {}
        self._outbox: list[tuple[str, Raw]] = []
        self._number = 1  # of the batch in the outbox
        self._motions: dict[int, list[tuple[Callable[[], bool], asyncio.Future[bool]]]] = {}
        self._due = asyncio.Event()
        self._settles_at = inf
        self._tasks: list[asyncio.Task[None]] = []
        self._catch_ups: set[asyncio.Task[None]] = set()
        self._gone = False
        self.on(Goodbye, lambda _, sender: self.members.left(sender))

    @property
    def settled(self) -> bool:
        """Whether we know who else there is, and what they hold."""
        return self.log is None or monotonic() >= self._settles_at

    def inherits(self, holder: str) -> bool:
        """Whether that gateway is gone, and it falls to us to look after what it held."""
        members = self.members
        return holder != members.me and holder not in members.peers and self.settled and members.leads

    def on(self, kind: type[News], handle: Callable[[News, str], object]) -> None:
        """`handle` gets other gateways' news of that kind, and the sender."""
        self._handlers[kind.__name__] = Decoder(kind), handle

    def tell(self, news: Struct, *, urgent: bool = False) -> None:
        """News is lost while the log is down, so whatever must be known is repeated at a beat or a join."""
        if not self.up or self._gone:
            return
        with suppress(UnicodeEncodeError, OverflowError):  # a client's odd model name or limit
            self._outbox.append((type(news).__name__, Raw(_encode(news))))
        if urgent:
            self._gone = isinstance(news, Goodbye)  # another word would bring us back to life
            self._due.set()
        elif len(self._outbox) == 1:
            asyncio.get_running_loop().call_later(GATHER_S, self._due.set)

    async def agree(self, news: Struct, judge: Callable[[], bool], wait_s: float = AGREE_S) -> bool:
        """Tell the news, and judge once all that is before it in the log has been heard, and no more."""
        if self.log is None or not self.up or self._gone:
            return self.log is None and judge()
        self.tell(news, urgent=True)
        number, verdict = self._number, asyncio.get_running_loop().create_future()
        self._motions.setdefault(number, []).append((judge, verdict))
        await asyncio.wait([verdict], timeout=wait_s)
        if not verdict.done():
            self._motions[number].remove((judge, verdict))
            if not self._motions[number]:
                del self._motions[number]
        return verdict.done() and verdict.result()

    async def catch_up(self) -> None:
        """Hear all that has been said so far: one round trip, and a short wait at most."""
        if self.up and len(self._catch_ups) < CATCH_UPS:
            self._catch_ups.add(task := asyncio.create_task(self._read_once()))
            task.add_done_callback(self._catch_ups.discard)
            await asyncio.wait([task], timeout=CATCH_UP_S)

    async def start(self) -> None:
        """Hears what was said after `position`. A server that cannot be reached does not stop us."""
        if self.log is None:
            return
        try:
            await self._connect(self.log)
        except RefusedError as error:
            raise InputError(f"the state's server refuses us: {error}") from None
        except LogError as error:
            self._warn(error)
        self._tasks = [
            asyncio.create_task(self._repeat(job, self.log)) for job in (self._write, self._read, self._beat)
        ]

    async def leave(self) -> bool:
        """Whether we are the last. Of gateways that stop together, exactly one is."""
        for callback in self.on_beat:
            callback()
        return await self.agree(Goodbye(), lambda: not self.members.peers) or not self.members.peers

    async def close(self) -> None:
        tasks = {*self._tasks, *self._catch_ups}
        while tasks := {task for task in tasks if task.cancel()}:  # the client may swallow a cancellation
            await asyncio.wait(tasks, timeout=0.1)
        self.up = False
        if self.log:
            await self.log.close()

    async def _connect(self, log: Log) -> None:
        await self._send(log)
        if self.secret:
            self.secret = await log.first("secret", self.secret)
        while len(batches := await log.read(self.position)) == READ_AT_ONCE:
            self._hear(batches)
        self._hear(batches)
        self.up, self._settles_at = True, monotonic() + SETTLE_BEATS * BEAT_S
        self.members.reconnected()

    async def _repeat(self, job: Callable[[Log], Awaitable[None]], log: Log) -> None:
        while True:
            try:
                await job(log)
            except LogError as error:
                self._lost(error)
            except Exception as error:  # deaf, we would take the others for dead
                self._on_fault("the shared state", error)
                await asyncio.sleep(GATHER_S)

    async def _beat(self, log: Log) -> None:
        await asyncio.sleep(BEAT_S)
        if self._gone:
            return
        if not self.up:
            await self._connect(log)
            logger.warning("the shared state is back")
        self.tell(Beat(), urgent=True)
        self.members.drop_silent()
        for callback in self.on_beat:
            callback()

    async def _write(self, log: Log) -> None:
        await self._due.wait()
        self._due.clear()
        if self._outbox and self.up:
            await self._send(log)

    async def _send(self, log: Log) -> None:
        batch, before = Bulletin(self.members.me, self._number, self._outbox), self.position
        self._outbox, self._number = [], self._number + 1
        if (
            await log.append(_encode(batch), self._kept()) <= before
        ):  # the server has lost the log, and begun another
            self.position = START

    async def _read(self, log: Log) -> None:
        if self.up:
            self._hear(await log.read(self.position, BEAT_S))
        else:
            await asyncio.sleep(BEAT_S / 10)

    async def _read_once(self) -> None:
        with suppress(LogError):
            self._hear(await self.log.read(self.position) if self.log else [])

    def _hear(self, batches: Batches) -> None:
        for position, data in batches:
            if position > self.position:  # a catch-up may have been quicker
                self.position, self.turnover = position, self.turnover + 1 / self._kept()
                self._usual_bytes += (len(data) - self._usual_bytes) / 1000
                with suppress(msgspec.DecodeError):
                    self._take(_decode(data))
        if batches:
            self.on_news()

    def _take(self, batch: Bulletin) -> None:
        if batch.sender == self.members.me:
            for judge, verdict in self._motions.pop(batch.number, ()):
                verdict.set_result(judge())
            return
        self.members.heard(batch.sender)
        for kind, news in batch.news:
            if handler := self._handlers.get(kind):
                try:
                    handler[1](handler[0].decode(news), batch.sender)
                except Exception as error:  # the rest of the news still holds
                    self._on_fault(f"another gateway's {kind}", error)

    def _kept(self) -> int:
        return min(KEPT_BATCHES, int(KEPT_BYTES / (self._usual_bytes + 1)))

    def _lost(self, error: LogError) -> None:
        if self.up:
            self._warn(error)
        self.up, self._settles_at, self._outbox = False, inf, []

    def _warn(self, error: LogError) -> None:
        logger.warning("the shared state is down (%s); routing alone, with no pings or new rentals", error)
