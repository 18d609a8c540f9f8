"""The public traces: real chat and coding-agent traffic, as block ids with no text."""

import json
import lzma

from tests.support.needs import shared
from warmlane.replay import traces
from warmlane.replay.files import read_trace
from warmlane.replay.recording import Request, session_requests

Turn = Request
AGENT_BLOCK_TOKENS = traces.AGENT_BLOCK_TOKENS
FILES = {
    "agent": "claude_code_sessions",
    "chat": "mooncake_conversation_30min",
    "synthetic": "mooncake_synthetic",
}


def recording(name):
    return read_trace(shared(f"traces/{FILES[name]}.jsonl.xz"))


def lines(name):
    with lzma.open(shared(f"traces/{name}.jsonl.xz")) as file:
        yield from map(json.loads, file)


def agent_sessions(*, subagents=True):
    """Each session's turns in order. Ids are made unique across sessions."""
    return [session_requests(line, n, subagents=subagents) for n, line in enumerate(lines(FILES["agent"]))]


def message_cutter(session):
    """Gives each turn's messages as ranges of ids, cut wherever any prompt of the session ends or forks."""
    cuts = sorted({run.stop for turn in session for run in turn.runs})

    def messages(turn):
        for run in turn.runs:
            edges = [run.start, *(cut for cut in cuts if run.start < cut <= run.stop)]
            yield from map(range, edges, edges[1:])

    return messages
