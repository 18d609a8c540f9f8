"""Telling people when an alert starts and ends: in the log, the metrics and a webhook."""

import logging
from collections.abc import Iterable
from html import escape

from aiohttp import ClientSession, ClientTimeout
from msgspec import Struct

from warmlane.cluster.link import Link
from warmlane.core.recent import Recent
from warmlane.net.client import NETWORK_ERRORS, cause_of, proxy_for
from warmlane.state.alerts import Alert

log = logging.getLogger("warmlane")

QUIET_S = 300  # an alert ends only after this long without its condition, so that it does not flap


class Posted(Struct):
    kind: str
    subject: str
    state: str
    at: float


class Alerts:
    def __init__(self, session: ClientSession, link: Link) -> None:
        self._session, self._link = session, link
        self._posted: Recent[tuple[str, str], Posted] = Recent(2000)
        link.on(Posted, lambda theirs, _: self._is_news(theirs))
        self.url: str | None = None  # of the webhook
        self._active: dict[tuple[str, str], tuple[Alert, float]] = {}

    @property
    def active(self) -> list[Alert]:
        return [alert for alert, _ in self._active.values()]

    async def update(self, current: Iterable[Alert], now: float) -> None:
        news = []
        for alert in current:
            if (alert.kind, alert.subject) not in self._active:
                news.append((alert, "firing"))
            self._active[alert.kind, alert.subject] = alert, now
        for key in [key for key, (_, seen_at) in self._active.items() if now - seen_at > QUIET_S]:
            news.append((self._active.pop(key)[0], "resolved"))
        for alert, state in news:
            text = f"{alert.kind} {state} for {alert.subject!a}" + f": {alert.message}" * (state == "firing")
            log.log(
                logging.WARNING if state == "firing" else logging.INFO,
                "%s",
                ascii(text)[1:-1].replace("\\'", "'"),
            )
            if self.url and await self._is_ours_to_post(Posted(alert.kind, alert.subject, state, now)):
                # Chat tools read `text`, and would act on <!channel> in a model's name.
                fields = {
                    "kind": alert.kind,
                    "state": state,
                    "subject": alert.subject,
                    "message": alert.message,
                }
                await self._post(self.url, fields | {"text": escape(f"Warmlane: {text}", quote=False)})

    async def _is_ours_to_post(self, post: Posted) -> bool:
        """Several gateways see the same trouble, and the first of them tells."""
        return await self._link.agree(post, lambda: self._is_news(post)) or not self._link.up

    def _is_news(self, post: Posted) -> bool:
        last = self._posted.get(key := (post.kind, post.subject))
        self._posted.put(key, post)
        return last is None or last.state != post.state or post.at - last.at > QUIET_S

    async def _post(self, url: str, body: dict[str, str]) -> None:
        try:
            async with self._session.post(
                url,
                json=body,
                headers={"Content-Type": "application/json"},
                proxy=proxy_for(url),
                allow_redirects=False,
                timeout=ClientTimeout(10),
            ) as reply:
                if reply.status >= 300:
                    log.warning("the alert webhook answered %d", reply.status)
        except NETWORK_ERRORS as error:
            log.warning("the alert webhook failed: %s", cause_of(error))
