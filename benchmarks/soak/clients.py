"""Clients that hold conversations and check each reply. A few vanish or crawl."""

import asyncio
import random
import time
from contextlib import asynccontextmanager, suppress

import aiohttp
from msgspec.json import encode
from yarl import URL

from benchmarks.soak.book import Entry
from benchmarks.soak.hosts import AFTER_FIRST_BYTE, FAULTS, NONCE, TOKENS
from tests.support.gateway import CHAT, words

HABITS = ("vanish_at_once", "vanish_in_stream", "stop_reading", "stop_sending", "send_slowly", "read_slowly")
NEED_A_STREAM = ("vanish_in_stream", "stop_reading", *AFTER_FIRST_BYTE)
MODELS = ("own", "paid")
HUNG_S = 45
FAULTY_SHARE = 0.1
ODD_SHARE = 0.004
TURNS = 3  # so many conversations fill the prefix index in the first half of a run
CRAWL_STEPS = 8


class Clients:
    def __init__(self, book, urls, session, client_timeout_s):
        self.book, self.urls, self._session = book, urls, session
        self._pause_s = client_timeout_s / 5  # a crawler takes longer than the timeout, but keeps moving

    async def ask(self, gateway, *, messages=(), model="own", stream=False, habit="usual", faults=()):
        entry = Entry(len(self.book.entries), gateway, habit, list(faults), time.monotonic())
        self.book.entries.append(entry)
        stream = stream or any(each in NEED_A_STREAM for each in (habit, *faults))
        last = {"role": "user", "content": f"nonce-{entry.nonce}-"}
        body = encode({"model": model, "stream": stream, "messages": [*messages, last]})
        try:
            async with asyncio.timeout(HUNG_S):
                act = self._by_hand if habit in ("vanish_at_once", "stop_sending") else self._post
                entry.outcome = await act(entry, body)
        except TimeoutError:
            entry.outcome = "hung"
        except (aiohttp.ClientError, OSError) as error:
            entry.outcome, entry.error = "cut" if entry.request_id else "no reply", type(error).__name__
        if habit != "usual" and entry.outcome not in ("no reply", "asked to wait"):
            self.book.injected[f"client: {habit}"] += 1
        entry.ended_at = time.monotonic()
        return entry

    async def _post(self, entry, body):
        data = self._crawl(body) if entry.habit == "send_slowly" else body
        # The kernel holds a slow reader's reply, so the gateway has closed the connection as idle by its end.
        headers = {"Connection": "close"} if entry.habit == "read_slowly" else {}
        async with self._session.post(self.urls[entry.gateway] + CHAT, data=data, headers=headers) as reply:
            entry.request_id = reply.headers.get("x-warmlane-request-id")
            if reply.status == 429 and b"fleet_overloaded" in await reply.read():
                return "asked to wait"
            if reply.status != 200:
                return f"status {reply.status}"
            if entry.habit == "stop_reading":
                await self._until_its_host_is_free(entry)
                reply.close()
                return "dropped"
            text, pauses = b"", CRAWL_STEPS * (entry.habit == "read_slowly")
            while chunk := await reply.content.read(2**16):
                text += chunk
                if any(int(nonce) != entry.nonce for nonce in NONCE.findall(text)):
                    return "misdelivered"
                if entry.habit == "vanish_in_stream":
                    reply.close()
                    await self._until_its_host_is_free(entry)
                    return "left"
                if (pauses := pauses - 1) >= 0:
                    await asyncio.sleep(self._pause_s)
        return "ok" if len(NONCE.findall(text)) == TOKENS and text.endswith((b"}", b"[DONE]\n\n")) else "junk"

    async def _crawl(self, body):
        step = len(body) // CRAWL_STEPS + 1
        for start in range(0, len(body), step):
            yield body[start : start + step]
            await asyncio.sleep(self._pause_s)

    async def _by_hand(self, entry, body):
        url = URL(self.urls[entry.gateway])
        reader, writer = await asyncio.open_connection(url.host, url.port)
        head = f"POST {CHAT} HTTP/1.1\r\nHost: {url.authority}\r\nContent-Length: {len(body)}\r\n\r\n"
        try:
            if entry.habit == "stop_sending":
                writer.write(head.encode() + body[:-1])
                with suppress(ConnectionError):
                    await reader.read()
                return "dropped"
            writer.write(head.encode() + body)
            while not entry.visits:
                with suppress(TimeoutError):
                    said = await asyncio.wait_for(reader.read(4096), 0.01)
                    return "asked to wait" if b"fleet_overloaded" in said else "junk" if said else "no reply"
        finally:
            writer.transport.abort()
        await self._until_its_host_is_free(entry)
        return "left"

    async def _until_its_host_is_free(self, entry):
        while (entry.nonce, len(entry.visits)) in self.book.open_visits:
            await asyncio.sleep(0.02)

    async def converse(self, seed, gap_s, stop):
        """One user, who sends a request every `gap_s` to a gateway picked at random."""
        rng, due = random.Random(seed), time.monotonic() + random.Random(seed).random() * gap_s
        while True:
            model = rng.choice(MODELS)
            messages = [{"role": "system", "content": words(500, rng.randrange(20))}]
            for turn in range(TURNS):
                await asyncio.sleep(due - time.monotonic())
                if stop.is_set():
                    return
                due = max(due, time.monotonic() - 10 * gap_s) + gap_s
                text = f"user-{seed} {rng.randbytes(200).hex()}"
                messages += [{"role": "user", "content": text}, {"role": "assistant", "content": str(turn)}]
                habit = rng.choice(HABITS) if rng.random() < ODD_SHARE else "usual"
                faults = rng.choices(FAULTS, k=2) if habit == "usual" and rng.random() < FAULTY_SHARE else ()
                options = {"model": model, "stream": rng.random() < 0.5, "habit": habit, "faults": faults}
                for gateway in rng.sample(range(len(self.urls)), len(self.urls)):  # as a balancer would
                    if (await self.ask(gateway, messages=messages, **options)).outcome != "no reply":
                        break


@asynccontextmanager
async def clients(book, urls, client_timeout_s):
    # They give up an idle connection before the gateway does, as the two could cross.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=client_timeout_s / 3)
    headers, patient = {"Content-Type": "application/json"}, aiohttp.ClientTimeout()
    async with aiohttp.ClientSession(connector=connector, headers=headers, timeout=patient) as session:
        yield Clients(book, urls, session, client_timeout_s)
