"""Keeps up with our own engines: their figures, and their cache events where they publish any."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable
from functools import partial

from aiohttp import ClientSession

from warmlane.engines import kv_events
from warmlane.engines.kv_tally import CacheNews
from warmlane.engines.status import READERS, read_status
from warmlane.gateway.faults import log_fault
from warmlane.gateway.headers import own_credentials
from warmlane.gateway.upstreams import Upstream
from warmlane.state.dispatcher import Dispatcher

log = logging.getLogger("warmlane")

Key = tuple[object, ...]


class Engines:
    def __init__(self, dispatcher: Dispatcher, session: ClientSession, clock: Callable[[], float]) -> None:
        self._dispatcher, self._session, self._clock = dispatcher, session, clock
        self._tasks: dict[Key, asyncio.Task[None]] = {}

    def watch(self, upstreams: Iterable[Upstream], poll_s: float) -> None:
        """Watch these and no others."""
        wanted: dict[Key, Callable[[], Coroutine[None, None, None]]] = {}
        for each in upstreams:
            if poll_s and each.provider.name in READERS:
                wanted[each.name, each.origin, each.key, poll_s] = partial(self._poll, each, poll_s)
            if each.kv_events:
                kv_events.require_zmq()
                wanted[each.name, each.origin, each.kv_events] = partial(self._follow, each)
        for key in self._tasks.keys() - wanted.keys():
            self._tasks.pop(key).cancel()
        self._tasks |= {
            key: asyncio.create_task(run()) for key, run in wanted.items() if key not in self._tasks
        }

    async def _poll(self, upstream: Upstream, poll_s: float) -> None:
        root, headers = (
            upstream.origin + upstream.base_path.removesuffix("/v1"),
            own_credentials(upstream, "chat"),
        )
        while True:
            try:
                # Silence proves little, since a busy engine is slow to answer. Requests show who is down.
                if status := await read_status(
                    self._session, upstream.provider.name, root, headers=headers, proxy=upstream.proxy
                ):
                    self._dispatcher.replicas.polled(upstream.name, status, self._clock())
            except Exception as error:
                log_fault(upstream.name, error)
            await asyncio.sleep(poll_s)

    async def _follow(self, upstream: Upstream) -> None:
        def on_news(news: CacheNews) -> None:
            shadow = self._dispatcher.replicas[upstream.name].shadow
            if news.cleared:
                shadow.clear()
            elif news.complete and news.evicted_tokens and news.resident_tokens:
                shadow.evicts_at(news.resident_tokens)

        events = upstream.kv_events
        assert events
        try:
            await kv_events.follow(events.endpoint, events.replay_endpoint, on_news, bind=events.bind)
        except Exception as error:
            log.error("%s: its KV events cannot be followed: %s", upstream.name, error)
