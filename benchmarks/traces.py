"""The public traces: real chat and coding-agent traffic, as block ids with no text."""

import json
import lzma
from dataclasses import dataclass
from itertools import chain

from tests.support.needs import shared

AGENT_BLOCK_TOKENS = 64
MOONCAKE_BLOCK_TOKENS = 512


@dataclass(frozen=True)
class Turn:
    """One request. A block's id stands for the block and all before it."""

    at: float
    runs: list[range]  # of block ids
    input_tokens: int
    output_tokens: int
    model: str = "m"
    head_blocks: int = 0  # of tools and system prompt
    pause_s: float = 0  # the client's, before it
    calls_tool: bool = False

    @property
    def ids(self):
        return list(chain.from_iterable(self.runs))


def lines(name):
    with lzma.open(shared(f"traces/{name}.jsonl.xz")) as file:
        yield from map(json.loads, file)


def agent_sessions(*, subagents=True):
    """Each session's turns in order. Ids are made unique across sessions."""
    sessions = []
    for number, session in enumerate(lines("claude_code_sessions")):
        head = (session["tool_tokens"] + session["system_tokens"]) // AGENT_BLOCK_TOKENS
        turns = []
        for entry in session["requests"]:
            if entry["type"] != "subagent":
                turns.append(_agent_turn(entry, 0, number << 32, head))
            elif subagents:
                turns += [_agent_turn(each, entry["t"], number << 32, 0) for each in entry["requests"]]
        sessions.append(sorted((turn for turn in turns if turn.runs), key=lambda turn: turn.at))
    return sessions


def _agent_turn(request, start, first_id, head):
    runs = [range(first_id + first, first_id + first + count) for first, count in request["hash_runs"]]
    return Turn(
        at=start + request["t"],
        runs=runs,
        input_tokens=request["in"],
        output_tokens=request["out"],
        model=request["model"],
        head_blocks=min(head, sum(map(len, runs))),
        pause_s=request.get("think_time") or 0,
        calls_tool=request.get("stop") == "tool_use",
    )


def mooncake(name):
    return [
        Turn(
            line["timestamp"] / 1000,
            [range(each, each + 1) for each in line["hash_ids"]],
            line["input_length"],
            line["output_length"],
        )
        for line in lines(name)
    ]


def message_cutter(session):
    """Gives each turn's messages as ranges of ids, cut wherever any prompt of the session ends or forks."""
    cuts = sorted({run.stop for turn in session for run in turn.runs})

    def messages(turn):
        for run in turn.runs:
            edges = [run.start, *(cut for cut in cuts if run.start < cut <= run.stop)]
            yield from map(range, edges, edges[1:])

    return messages
