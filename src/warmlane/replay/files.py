"""Reads a trace file. One bad line stops it, since a replay of the rest would mislead."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, NoReturn

import msgspec
from msgspec import Meta, Struct, field

from warmlane.core.errors import InputError
from warmlane.logs.files import DAMAGE, SQLITE, opened, records_in
from warmlane.logs.log import leniently
from warmlane.replay import traces
from warmlane.replay.recording import Recording, mooncake_request, session_requests
from warmlane.replay.traces import AGENT_BLOCK_TOKENS, MOONCAKE_BLOCK_TOKENS, Trace

SESSION_EVERY_S = 1800  # sessions share no clock, and a bill needs one

Line = dict[str, Any]
Time = Annotated[float, Meta(ge=0, le=1e13)]
Count = Annotated[int, Meta(ge=0, lt=2**23)]  # `traces` packs a block's id into 24 bits
Positive = Annotated[int, Meta(ge=1, lt=2**23)]


class _Mooncake(Struct):
    timestamp: Time
    input_length: Positive
    output_length: Count
    hash_ids: list[int]


class _Entry(Struct):
    """A request, or a subagent with requests of its own."""

    t: Time
    type: str = "n"
    model: str = "m"
    input: Count | None = field(name="in", default=None)
    out: Count | None = None
    think_time: Time | None = None
    hash_runs: list[tuple[Count, Positive]] | None = None
    hash_ids: list[Count] | None = None
    requests: list["_Entry"] = []


class _Session(Struct):
    requests: list[_Entry]
    block_size: Positive = AGENT_BLOCK_TOKENS
    tool_tokens: Count = 0
    system_tokens: Count = 0


def is_database(path: Path) -> bool:
    if not path.is_file():  # a pipe can be read only once
        return False
    try:
        with path.open("rb") as file:
            return file.read(len(SQLITE)) == SQLITE
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_trace(path: Path, advance: Callable[[int], None] = lambda _: None) -> Recording:
    lines: list[Line] = []
    names: dict[tuple[int, int], int] = {}
    sessions = False
    for number, data in _records(path, advance):
        try:
            line = leniently(data)
            if not lines:
                sessions = _is_session(line)
            lines.append(_session(line) if sessions else _mooncake(line, names))
        except ValueError as error:
            raise InputError(f"{path}:{number}: {error}") from None
    recording = _of_sessions(lines) if sessions else _of_mooncake(lines)
    if not recording.requests:
        raise InputError(f"there are no requests in {path}")
    recording.requests.sort(key=attrgetter("at"))
    return recording


def _records(path: Path, advance: Callable[[int], None]) -> Iterator[tuple[int, bytes]]:
    def fault(line: int, _: object) -> NoReturn:
        raise InputError(f"{path}:{line}: not valid JSON")

    number = 0
    try:
        with opened(path, advance) as stream:
            try:
                records = records_in(stream, fault)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
            for number, data in records:
                if data.strip():
                    yield number, data
    except DAMAGE as error:
        place = f" beyond line {number}" if number else ""
        raise InputError(f"cannot read {path}{place}: {getattr(error, 'strerror', None) or error}") from None


def _is_session(line: object) -> bool:
    if isinstance(line, dict) and line.keys() & {"requests", "hash_ids", "input_length"}:
        return "requests" in line
    raise ValueError(
        "neither a Mooncake request (timestamp, input_length, output_length, hash_ids) nor a session "
        "(requests); for other tools' logs, use `warmlane analyze`"
    )


def _mooncake(line: object, names: dict[tuple[int, int], int]) -> Line:
    request = msgspec.convert(line, _Mooncake, strict=False)
    blocks = -(-request.input_length // MOONCAKE_BLOCK_TOKENS)
    if len(request.hash_ids) != blocks:
        raise ValueError(
            f"{len(request.hash_ids)} hash_ids, where an input_length of {request.input_length} needs "
            f"{blocks}: one for each {MOONCAKE_BLOCK_TOKENS} tokens"
        )
    # Numbered anew, so that an id of any size stands for its block and all before it.
    name = -1
    request.hash_ids = [name := names.setdefault((name, each), len(names)) for each in request.hash_ids]
    return msgspec.structs.asdict(request)


def _session(line: object) -> Line:
    session = msgspec.convert(line, _Session, strict=False)
    for index, entry in enumerate(session.requests):
        if entry.type != "subagent":
            _complete(entry, session.block_size, f"$.requests[{index}]")
        for inner, each in enumerate(entry.requests):
            _complete(each, session.block_size, f"$.requests[{index}].requests[{inner}]")
    plain: Line = msgspec.to_builtins(session)
    return plain


def _complete(entry: _Entry, block_tokens: int, place: str) -> None:
    if entry.hash_runs is None and entry.hash_ids is not None:
        entry.hash_runs, entry.hash_ids = _runs(entry.hash_ids), None
    if entry.input is None or entry.out is None or entry.hash_runs is None:
        raise ValueError(f"a request needs `in`, `out`, and `hash_runs` or `hash_ids` - at `{place}`")
    blocks = sum(count for _, count in entry.hash_runs)
    if any(sum(one) > other[0] for one, other in pairwise(sorted(entry.hash_runs))):
        raise ValueError(f"a block's id occurs twice in one request - at `{place}`")
    if blocks > -(-entry.input // block_tokens):
        raise ValueError(
            f"{blocks} blocks of {block_tokens} tokens are more than the {entry.input} of `in`; "
            f"check `block_size` - at `{place}`"
        )


def _runs(ids: list[int]) -> list[tuple[int, int]]:
    runs: list[tuple[int, int]] = []
    for each in ids:
        if runs and sum(runs[-1]) == each:
            runs[-1] = runs[-1][0], runs[-1][1] + 1
        else:
            runs.append((each, 1))
    return runs


def _of_mooncake(lines: list[Line]) -> Recording:
    requests = [mooncake_request(line) for line in lines]
    return Recording("mooncake", requests, lambda: Trace([traces.mooncake_turn(line) for line in lines], []))


def _of_sessions(lines: list[Line]) -> Recording:
    requests = [
        each for n, line in enumerate(lines) for each in session_requests(line, n, n * SESSION_EVERY_S)
    ]
    return Recording(
        "sessions",
        requests,
        lambda: Trace([], [traces.agent_session(line, n) for n, line in enumerate(lines)]),
    )
