"""Traffic as block ids with no text: Mooncake's format, and sessions of coding agents."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

AGENT_BLOCK_TOKENS = 64
MOONCAKE_BLOCK_TOKENS = 512
MAX_SEGMENT_BLOCKS = 128


@dataclass(frozen=True, slots=True)
class Turn:
    """One request. A segment's id stands for the segment and all before it."""

    at: float
    ids: list[int]
    ends: list[int]  # tokens up to the end of each segment
    output_tokens: int
    head: int = 0  # segments of tools and system prompt
    pause_s: float = 0  # the client's, before it


@dataclass(frozen=True)
class Trace:
    """Requests with times of their own, or sessions that share no clock."""

    turns: list[Turn]
    sessions: list[list[Turn]]


def mooncake_turn(line: dict[str, Any]) -> Turn:
    ids, tokens = line["hash_ids"], line["input_length"]
    ends = [min(tokens, MOONCAKE_BLOCK_TOKENS * (index + 1)) for index in range(len(ids))]
    return Turn(line["timestamp"] / 1000, ids, ends, line["output_length"])


def agent_session(line: dict[str, Any], number: int) -> list[Turn]:
    """Blocks that always go together become one segment. Sessions with as many tools share them."""
    requests = [each for each in line["requests"] if each["type"] != "subagent" and each["hash_runs"]]
    block = line.get("block_size", AGENT_BLOCK_TOKENS)
    tools = line["tool_tokens"] // block + 1
    edges = {
        edge for each in requests for first, count in each["hash_runs"] for edge in (first, first + count)
    }
    cuts = sorted(edges | {tools, *range(1, max(edges, default=0), MAX_SEGMENT_BLOCKS)})
    turns = []
    for request in requests:
        spans = list(spans_of(request["hash_runs"], cuts))
        shared = [start for start, end in spans if end <= tools]
        owners = [line["tool_tokens"] << 1] * len(shared) + [number << 1 | 1] * (len(spans) - len(shared))
        ids = [owner << 24 | start for owner, (start, _) in zip(owners, spans, strict=True)]
        ends = list(accumulate((end - start) * block for start, end in spans))
        turns.append(
            Turn(request["t"], ids, ends, request["out"], len(shared), request.get("think_time") or 0)
        )
    return turns


def spans_of(runs: Iterable[Sequence[int]], cuts: list[int]) -> Iterator[tuple[int, int]]:
    """Runs of ids, each a first id and a count, as stretches between sorted cuts."""
    for first, count in runs:
        yield from pairwise(cuts[bisect_left(cuts, first) : bisect_right(cuts, first + count)])
