"""What hosts and routers share: a clock, a log of calls and a script of faults."""

import gzip
import random
import sys
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from warmlane.sim.errors import Json, Refused
from warmlane.sim.prompt import Usage

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FaultKind = int | Literal["reset", "cut", "error_event", "stall", "stall_midway"]

_DECODERS: dict[str, Callable[[bytes], bytes]] = {
    "identity": bytes,
    "gzip": gzip.decompress,
    "deflate": zlib.decompress,
    "zstd": zstd.decompress,
}


@dataclass(slots=True)
class Fault:
    kind: FaultKind
    times: int | None
    retry_after: float | None
    seconds: float
    path: str


@dataclass(slots=True, kw_only=True)
class Call:
    """One HTTP request as it arrived, and the truth about what it was given."""

    at: float
    method: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]  # any case finds a name
    body: bytes = field(repr=False)  # still compressed, if it came so
    status: int | None = None  # None until a reply is chosen, and after a reset
    usage: Usage = field(default_factory=Usage)
    cost_usd: float = 0.0
    first_byte_s: float = 0.0
    replica: int = 0
    provider: str | None = None  # behind a router: the name of the endpoint that took it
    fault: Fault | None = None
    hung_up: bool = False

    def raise_scripted_status(self) -> None:
        if self.fault and isinstance(self.fault.kind, int):
            raise Refused(
                "The simulated host was told to fail.", self.fault.kind, retry_after=self.fault.retry_after
            )

    @property
    def key(self) -> str | None:
        """The credential, wherever the client put it."""
        for name in ("x-api-key", "x-goog-api-key", "api-key"):
            if name in self.headers:
                return self.headers[name]
        return self.headers.get("authorization", "").removeprefix("Bearer ") or self.query.get("key")

    @property
    def content(self) -> bytes:
        encoding = self.headers.get("content-encoding", "identity").lower()
        if encoding not in _DECODERS:
            raise Refused(f"Unsupported content encoding: {encoding}.", 415)
        try:
            return _DECODERS[encoding](self.body)
        except (OSError, EOFError, zlib.error, zstd.ZstdError):
            raise Refused(f"The request body is not valid {encoding}.") from None

    @property
    def json(self) -> Json:
        try:
            return msgspec.json.decode(self.content, type=Json)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Refused(f"The request body is not a valid JSON object: {error}") from None


@dataclass(kw_only=True, eq=False)
class Site:
    name: str = "sim"
    api_key: str | None = None  # None lets anyone in
    clock: Callable[[], float] = time.time
    seed: int = 0
    logs: bool = True  # False keeps `calls` empty, for long benchmarks
    calls: list[Call] = field(default_factory=list, init=False, repr=False)

    def __post_init__(self) -> None:
        self.random = random.Random(self.seed)
        self._faults: list[Fault] = []

    def fail(
        self,
        kind: FaultKind,
        times: int | None = 1,
        *,
        retry_after: float | None = None,
        seconds: float = 3600.0,
        path: str = "",
    ) -> None:
        """Spoil the next `times` calls whose path contains `path`; with None, all until `mend`.

        A number is that HTTP status, and "reset" drops the connection before the headers: neither is billed.
        The rest do the work first. "cut" drops the connection part of the way through a 200, "error_event"
        ends a 200 with an error, "stall" waits `seconds` before the headers, and "stall_midway" after some
        of the body.
        """
        if times != 0:
            self._faults.append(Fault(kind, times, retry_after, seconds, path))

    def mend(self) -> None:
        self._faults.clear()

    def receive(self, call: Call) -> None:
        """Log a call, and give it the next fault that fits."""
        if self.logs:
            self.calls.append(call)
        call.fault = fault = next((fault for fault in self._faults if fault.path in call.path), None)
        if fault and fault.times is not None:
            fault.times -= 1
            if not fault.times:
                self._faults.remove(fault)


@dataclass(slots=True)
class Clock:
    """A clock that moves only when told to. It starts on a Monday, at peak prices."""

    now: float = 1_799_024_400.0

    def __call__(self) -> float:
        return self.now

    def advance(self, seconds: float) -> None:
        self.now += seconds
