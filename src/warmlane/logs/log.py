"""What a reader is given, and what it provides."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from warmlane.core.errors import InputError
from warmlane.logs.call import Call
from warmlane.logs.files import DAMAGE, Records
from warmlane.logs.skipped import Skipped

T = TypeVar("T")


@dataclass(slots=True)
class Log:
    path: Path
    records: Records
    skipped: Skipped

    def each(self, shape: type[T], take: Callable[[T], Call | None]) -> Iterator[Call]:
        """The calls that `take` makes of the records. One that it cannot use is counted and named."""
        decode = _decoder(shape)  # type: ignore[arg-type]
        line = 0
        try:
            for line, data in self.records:
                try:
                    try:
                        record = decode(data)
                    except ValueError:
                        if not data.strip():
                            continue
                        record = msgspec.convert(leniently(data), shape, strict=False)
                    if call := take(record):
                        yield call
                except (ValueError, RecursionError, InputError) as error:
                    self.skipped.add(self.path, line, error)
        except DAMAGE as error:
            self.skipped.add(self.path, None, f"cannot be read beyond line {line}: {error}")


@dataclass(frozen=True, slots=True)
class Reader:
    name: str
    claims: Callable[[dict[str, Any]], bool]  # by one of a file's first records
    read: Callable[[Log], Iterable[Call]]
    whole_threads: bool = False  # a file holds its conversations whole, so it can be explained alone


def leniently(data: bytes) -> Any:
    """JavaScript cuts strings inside surrogate pairs, and joined files keep their byte-order marks."""
    try:
        return json.loads(data.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        raise ValueError("not valid JSON") from None


@cache
def _decoder(shape: type[T]) -> Callable[[bytes], T]:
    return msgspec.json.Decoder(shape).decode


def unpaged(log: Log) -> Log:
    """A page saved from an API holds its rows under `data`."""

    def records() -> Records:
        for line, data in log.records:
            try:
                rows = _decoder(_Page)(data).data
            except (ValueError, RecursionError):
                yield line, data
            else:
                yield from ((line, bytes(row)) for row in rows)

    return Log(log.path, records(), log.skipped)


class _Page(msgspec.Struct):
    data: list[msgspec.Raw]
