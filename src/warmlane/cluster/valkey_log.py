"""The log as a stream in Valkey or Redis."""

import re
from typing import Any

from valkey.asyncio import Valkey
from valkey.exceptions import AuthenticationError, NoPermissionError, ValkeyError

from warmlane.cluster.log import READ_AT_ONCE, Batches, LogError, Position, RefusedError
from warmlane.core.errors import InputError

PREFIX = "warmlane:1:"  # releases that could not understand each other get other keys
STREAM = PREFIX + "news"
TIMEOUT_S = 3  # longer than any read is asked to wait
LARGE_TIMEOUT_S = 60

_MISTAKE = re.compile("DB index|WRONGTYPE|AUTH|cluster mode|unknown command").search


class ValkeyLog:
    spans_machines = True

    def __init__(self, url: str) -> None:
        try:
            self._quick, self._patient = (
                Valkey.from_url(url, socket_timeout=timeout_s, socket_connect_timeout=TIMEOUT_S)
                for timeout_s in (TIMEOUT_S, LARGE_TIMEOUT_S)
            )
            self._quick.connection_pool.make_connection()  # it finds an option that does not exist
        except (ValueError, TypeError):  # whose message may quote the password
            raise InputError(
                "the state's URL has a bad port or option; escape @ / ? # in a password"
            ) from None
        if re.match(r"(?!unix)\w+://[^/]*/(?!\d*(\?|$))", url):
            raise InputError("the state's URL must end in a database's number; escape / in a password")

    async def append(self, batch: bytes, keep: int) -> Position:
        return _position(await _call(self._quick, "XADD", STREAM, "MAXLEN", "~", keep, "*", "b", batch))

    async def read(self, after: Position, wait_s: float = 0) -> Batches:
        wait = ("BLOCK", round(1000 * wait_s)) if wait_s else ()
        place = "{}-{}".format(*after)
        streams = await _call(self._quick, "XREAD", "COUNT", READ_AT_ONCE, *wait, "STREAMS", STREAM, place)
        return [(_position(name), fields[b"b"]) for name, fields in streams[0][1]] if streams else []

    async def get(self, name: str) -> bytes | None:
        await _call(self._quick, "PING")  # so that a frozen server is not given a large value's patience
        value: bytes | None = await _call(self._patient, "GET", PREFIX + name)
        return value

    async def put(self, name: str, value: bytes) -> None:
        await _call(self._patient, "SET", PREFIX + name, value)

    async def first(self, name: str, value: bytes) -> bytes:
        await _call(self._quick, "SETNX", PREFIX + name, value)
        return await _call(self._quick, "GET", PREFIX + name) or value

    async def close(self) -> None:
        await self._quick.aclose()
        await self._patient.aclose()


async def _call(client: Valkey, *words: object) -> Any:
    try:
        return await client.execute_command(*words)  # type: ignore[no-untyped-call]
    except (ValkeyError, OSError) as error:
        # A server that is full, or read-only during a failover, will get over it.
        mistaken = isinstance(error, AuthenticationError | NoPermissionError) or _MISTAKE(str(error))
        raise (RefusedError if mistaken else LogError)(str(error)[:200]) from None


def _position(name: bytes) -> Position:
    milliseconds, _, number = name.partition(b"-")
    return int(milliseconds), int(number)
