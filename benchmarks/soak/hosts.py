"""Chat hosts that misbehave to order. They speak HTTP by hand, which is cheap and lets them break it."""

import asyncio
import random
import re
import socket
import struct
import time
from contextlib import asynccontextmanager, suppress

from benchmarks.soak.book import Visit
from tests.support.processes import HOST

NONCE = re.compile(rb"nonce-(\d+)-")
USER = re.compile(rb"user-(\d+)")
LENGTH = re.compile(rb"content-length: *(\d+)", re.I)
EVENTS = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
LAST_CHUNK = b"0\r\n\r\n"
TOKENS = 4
TOKEN_GAP_S = 0.01
LONG_REPLY_BYTES = 2**20

BEFORE_FIRST_BYTE = (
    *("reset", "hang_up", "stall", "stall_after_headers", "stall_in_error", "cut_whole_reply"),
    *("not_http", "bad_chunk", "junk_200", "broken_json", "429", "529", "error_event"),
)
AFTER_FIRST_BYTE = ("cut_stream", "stall_in_stream", "bad_chunk_in_stream")
FAULTS = (*BEFORE_FIRST_BYTE, *AFTER_FIRST_BYTE, "answer_twice")


def whole(body, status=b"200 OK", headers=b"Content-Type: application/json\r\n"):
    return b"HTTP/1.1 %b\r\n%bContent-Length: %d\r\n\r\n%b" % (status, headers, len(body), body)


def event(data):
    return b"%x\r\ndata: %b\n\n\r\n" % (len(data) + 8, data)


def token(text):
    return event(b'{"choices":[{"index":0,"delta":{"content":"%b"}}]}' % text)


def completion(text, usage=b"null"):
    return b'{"choices":[{"index":0,"message":{"content":"%b"}}],"usage":%b}' % (text, usage)


SAID = {
    "hang_up": b"",
    "stall": b"",
    "stall_after_headers": EVENTS,
    "stall_in_error": whole(b'{"error":{"type":"server_error"}}', b"503 Unavailable")[:-9],
    "cut_whole_reply": whole(completion(b"half"))[:-9],
    "not_http": b"\x16\x03\x01 SSH-2.0 \xff\xfe\r\n\r\n",
    "bad_chunk": EVENTS + b"zz\r\n",
    "junk_200": whole(b"<html>Please log in</html>", headers=b"Content-Type: text/html\r\n"),
    "broken_json": whole(b'{"choices":[{"message":{"content":"ha'),
    "429": whole(b'{"error":{"type":"rate_limit_error"}}', b"429 Slow", b"Retry-After: 1\r\n"),
    "529": whole(b'{"error":{"type":"overloaded_error"}}', b"529 Overloaded"),
    "error_event": EVENTS + event(b'{"error":{"type":"overloaded_error"}}') + LAST_CHUNK,
    "cut_stream": b"",
    "stall_in_stream": b"",
    "bad_chunk_in_stream": b"zz\r\n",
}
LEAVES_CONNECTION_SOUND = ("junk_200", "broken_json", "429", "529", "error_event")
CLOSES = ("hang_up", "cut_whole_reply", "cut_stream")


class Host:
    def __init__(self, number, book, *, sound):
        self.number, self.book, self.sound = number, book, sound
        self.most_unread = 0  # bytes that it got rid of, toward a client that read none
        self._random, self._cache, self.connections = random.Random(number), {}, set()

    async def serve(self, reader, writer):
        self.connections.add(writer)
        try:
            with suppress(ConnectionError, asyncio.IncompleteReadError):
                while await self._answer(reader, writer):
                    pass
        finally:
            self.connections.discard(writer)
            writer.close()

    async def _answer(self, reader, writer):
        """False if the connection is finished."""
        body = await reader.readexactly(int(LENGTH.search(await reader.readuntil(b"\r\n\r\n"))[1]))
        entry = self.book.entries[int(NONCE.match(body, body.rindex(b"nonce-"))[1])]
        entry.visits.append(visit := Visit(self.number, time.monotonic()))
        text, cached = b"nonce-%d-" % entry.nonce, self._cached_bytes(body)
        self.book.open_visits.add(key := (entry.nonce, len(entry.visits)))
        try:
            if entry.habit in ("vanish_at_once", "vanish_in_stream", "stop_reading"):
                return await self._go_on_for_ever(entry, text, reader, writer)
            if fault := entry.faults.pop(0) if entry.faults and not self.sound else None:
                self.book.injected[f"host: {fault}"] += 1
            entry.was_cut = fault in AFTER_FIRST_BYTE
            if fault and fault != "answer_twice":
                return await self._misbehave(fault, entry, text, reader, writer)
            return await self._behave(body, cached, entry, visit, text, writer, twice=bool(fault))
        finally:
            self.book.open_visits.discard(key)

    async def _behave(self, body, cached, entry, visit, text, writer, *, twice):
        counts = len(body) // 4, cached // 4, self._random.randint(1, 500)
        usage = b'{"prompt_tokens":%d,"prompt_tokens_details":{"cached_tokens":%d},"completion_tokens":%d}'
        usage %= counts
        if entry.habit == "read_slowly":
            text += b"." * (LONG_REPLY_BYTES // TOKENS)
        if b'"stream":true' in body:
            writer.write(EVENTS)
            for _ in range(TOKENS):
                writer.write(token(text))
                await asyncio.sleep(TOKEN_GAP_S)
                if writer.is_closing():
                    return False
            end = event(b'{"choices":[],"usage":%b}' % usage) + event(b"[DONE]") + LAST_CHUNK
        else:
            end = whole(completion(text * TOKENS, usage))
        writer.write(end + whole(completion(b"nonce-0- is not yours")) * twice)
        visit.usage = counts
        return True

    def _cached_bytes(self, body):
        """Each system prompt stays cached, and each user's latest conversation."""
        user = (found := USER.search(body)) and found[1]
        earlier, self._cache[user] = self._cache.get(user, b""), body
        start, end = earlier.find(b'"messages"'), earlier.rfind(b'{"role"')
        system = body[body.find(b'"messages"') : max(0, body.find(b"},"))]
        is_known, self._cache[system] = system in self._cache, b""
        return end - start if earlier and earlier[start:end] in body else len(system) * is_known

    async def _misbehave(self, fault, entry, text, reader, writer):
        if fault == "reset":
            linger = struct.pack("ii", 1, 0)
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            writer.transport.abort()
            return False
        if fault in AFTER_FIRST_BYTE:
            writer.write(EVENTS + token(text))
            await asyncio.sleep(TOKEN_GAP_S)
            if writer.is_closing():
                return False
        writer.write(SAID[fault])
        if fault not in LEAVES_CONNECTION_SOUND + CLOSES:
            await reader.read()
        return fault in LEAVES_CONNECTION_SOUND

    async def _go_on_for_ever(self, entry, text, reader, writer):
        """So that only the gateway's hanging up can end it, and not even its timeout."""
        if entry.habit == "vanish_at_once":
            await reader.read()
            return False
        floods, sent = entry.habit == "stop_reading", 0
        chunk = token(text + b"." * 65_000 * floods)
        writer.write(EVENTS)
        while not (reader.at_eof() or writer.is_closing()):
            writer.write(chunk)
            self.most_unread = max(self.most_unread, sent := sent + len(chunk))
            await writer.drain()
            await asyncio.sleep(0 if floods else TOKEN_GAP_S)
        return False


@asynccontextmanager
async def hosts(book, count):
    """The last is always sound, so that a healthy target always remains."""
    made = [Host(number, book, sound=number == count - 1) for number in range(count)]
    servers = [await asyncio.start_server(host.serve, HOST, 0, backlog=1024) for host in made]
    for host, server in zip(made, servers, strict=True):
        host.url = f"http://{HOST}:{server.sockets[0].getsockname()[1]}"
    try:
        yield made
    finally:
        for host, server in zip(made, servers, strict=True):
            server.close()
            for writer in list(host.connections):
                writer.transport.abort()
        await asyncio.sleep(0)
