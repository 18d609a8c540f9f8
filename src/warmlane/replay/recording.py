"""Traffic as it was read, block by block. A bill is made of this; a fleet plays its coarser `Trace`."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

from warmlane.replay.traces import AGENT_BLOCK_TOKENS, MOONCAKE_BLOCK_TOKENS, Trace


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """A block's id stands for the block and all before it."""

    at: float
    runs: list[range]  # of block ids
    block_tokens: int
    input_tokens: int
    output_tokens: int
    model: str = "m"
    head_blocks: int = 0  # of tools and system prompt
    pause_s: float = 0  # the client's, before it

    @property
    def ids(self) -> list[int]:
        return list(chain.from_iterable(self.runs))

    @property
    def tokens(self) -> int:
        """Those that have ids: Mooncake gives a last, partial block one, and sessions do not."""
        return min(self.input_tokens, self.block_tokens * sum(map(len, self.runs)))


@dataclass(frozen=True)
class Recording:
    format: Literal["mooncake", "sessions", "ledger"]
    requests: list[Request]  # in order, on one clock
    trace: Callable[[], Trace]


def mooncake_request(line: dict[str, Any]) -> Request:
    return Request(
        at=line["timestamp"] / 1000,
        runs=[range(each, each + 1) for each in line["hash_ids"]],
        block_tokens=MOONCAKE_BLOCK_TOKENS,
        input_tokens=line["input_length"],
        output_tokens=line["output_length"],
    )


def session_requests(
    line: dict[str, Any], number: int, start: float = 0, *, subagents: bool = True
) -> list[Request]:
    """A session's requests in order. Its `number` makes their ids unique across sessions."""
    block, base = line.get("block_size", AGENT_BLOCK_TOKENS), number << 32

    def request(entry: dict[str, Any], offset: float, head: int) -> Request:
        runs = [range(base + first, base + first + count) for first, count in entry["hash_runs"]]
        return Request(
            at=start + (offset + entry["t"]),
            runs=runs,
            block_tokens=block,
            input_tokens=entry["in"],
            output_tokens=entry["out"],
            model=entry["model"],
            head_blocks=min(head, sum(map(len, runs))),
            pause_s=entry.get("think_time") or 0,
        )

    requests = []
    for entry in line["requests"]:
        if entry["type"] != "subagent":
            requests.append(request(entry, 0, (line["tool_tokens"] + line["system_tokens"]) // block))
        elif subagents:
            requests += [request(each, entry["t"], 0) for each in entry["requests"]]
    return sorted((each for each in requests if each.runs), key=lambda each: each.at)
