"""What routing has learnt, kept for the next start and for gateways that join.

It holds digests of prompts, so it stays out of the ledger, which people copy and query.
"""

import asyncio
import ctypes
import logging
import os
import tempfile
from contextlib import suppress

import msgspec
from msgspec import Struct

from warmlane.cluster.link import Link
from warmlane.cluster.log import START, LogError, Position
from warmlane.gateway.pins import Pin
from warmlane.ledger import Ledger

log = logging.getLogger("warmlane")

SHARED = "snapshot"


class Checkpoint(Struct):
    routing: bytes | None = None
    pins: list[tuple[int, Pin]] = []
    position: Position = START  # in the shared log: what follows is not in here


def return_freed_memory() -> None:
    """A snapshot passes through several buffers of its size, and glibc would keep them all."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


class Snapshots:
    def __init__(self, ledger: Ledger, link: Link, name: str) -> None:
        self._ledger, self._link, self._name = ledger, link, name
        self._failing = False

    async def load(self) -> Checkpoint:
        with suppress(LogError, msgspec.DecodeError):
            if self._link.log and (shared := await self._link.log.get(SHARED)):
                return msgspec.msgpack.decode(shared, type=Checkpoint)
        with suppress(OSError):
            return Checkpoint((self._ledger.folder / self._name).read_bytes())
        return Checkpoint()

    async def save(self, routing: bytes, pins: list[tuple[int, Pin]], wait_s: float | None = None) -> None:
        position = self._link.position
        try:
            await asyncio.to_thread(self._write, routing)
            self._failing = False
        except OSError as error:
            if not self._failing:
                log.warning("routing state cannot be saved in %s: %s", self._ledger.folder, error.strerror)
            self._failing = True
        if self._link.log and self._link.up:
            with suppress(LogError, TimeoutError):
                async with asyncio.timeout(wait_s):
                    await self._link.log.put(
                        SHARED, msgspec.msgpack.encode(Checkpoint(routing, pins, position))
                    )

    def _write(self, routing: bytes) -> None:
        path = self._ledger.local_file(self._name)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix="draft-")
        try:
            with open(descriptor, "wb") as file:
                file.write(routing)
            os.replace(draft, path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)
