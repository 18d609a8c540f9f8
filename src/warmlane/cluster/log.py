"""The ordered log that gateways share."""

from typing import Protocol

from warmlane.core.errors import InputError

Position = tuple[int, int]
Batches = list[tuple[Position, bytes]]

START: Position = (0, 0)
READ_AT_ONCE = 100  # batches, so that a backlog does not stall the streams
VALKEY_SCHEMES = ("valkey", "valkeys", "redis", "rediss", "unix")


class LogError(Exception):
    """Its message holds no credential."""


class RefusedError(LogError):
    """The server answers, and waiting will not change its answer."""


class Log(Protocol):
    spans_machines: bool

    async def append(self, batch: bytes, keep: int) -> Position:
        """About `keep` of the newest batches stay."""

    async def read(self, after: Position, wait_s: float = 0) -> Batches: ...

    async def get(self, name: str) -> bytes | None: ...

    async def put(self, name: str, value: bytes) -> None: ...

    async def first(self, name: str, value: bytes) -> bytes:
        """Stores the value unless there is one. Returns the one that stands."""

    async def close(self) -> None: ...


def open_log(url: str) -> Log:
    scheme, _, rest = url.strip().partition("://")
    if scheme == "sqlite" and rest.startswith("/"):
        from warmlane.cluster.file_log import FileLog

        return FileLog(rest[1:])
    if scheme not in VALKEY_SCHEMES or not rest:
        raise InputError(
            "the state must be a URL like valkey://HOST:6379, redis://HOST:6379 or sqlite:///PATH"
        )
    try:
        from warmlane.cluster.valkey_log import ValkeyLog
    except ImportError:
        raise InputError(
            "a shared state needs the `valkey` extra; in the checkout: pip install '.[valkey]'"
        ) from None
    return ValkeyLog(url.strip())
