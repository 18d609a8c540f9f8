"""Real coding-agent sessions as chat requests, shrunk, with the trace's own prefix structure."""

import json
from dataclasses import dataclass
from itertools import groupby

from benchmarks import traces
from benchmarks.fleet.settings import PROMPT_SCALE, TIME_SCALE
from tests.support import llamacpp, vllm
from warmlane.replay import users

BLOCK_TOKENS = traces.AGENT_BLOCK_TOKENS // PROMPT_SCALE

# What SmolLM2's chat template adds to a message, and to a prompt.
MESSAGE_TOKENS = {"system": 5, "user": 5, "assistant": 6}
REPLY_OPENING_TOKENS = 4

BODY = b'{"model":"%b","stream":true,"stream_options":{"include_usage":true},"max_tokens":%d,"messages":[%b]}'


@dataclass(frozen=True)
class Session:
    turns: list[traces.Turn]
    tool_tokens: int  # the trace hides sharing between sessions, so equal counts are taken as equal tools


@dataclass(frozen=True)
class Request:
    session_id: str
    pause_s: float  # on the wall, before it is sent
    body: bytes
    prompt_tokens: int


def sessions():
    tool_tokens = (line["tool_tokens"] for line in traces.lines("claude_code_sessions"))
    return [
        Session(turns, tools)
        for turns, tools in zip(traces.agent_sessions(subagents=False), tool_tokens, strict=True)
        if turns and max(turn.input_tokens for turn in turns) <= users.MAX_CONTEXT
    ]


def user(sessions, seed, number):
    """One user's endless requests, drawn as `replay` draws them."""
    pauses = [[turn.pause_s for turn in session.turns] for session in sessions]
    steps = users.steps(pauses, seed, number, steady=False)
    for (played, session), its_steps in groupby(steps, key=lambda step: step[:2]):
        yield from play(sessions[session], f"seed{seed}-user{number}-{played}", its_steps)


def play(session, session_id, steps):
    """Every playing of a session has text of its own, but for the tools."""
    cut = traces.message_cutter(session.turns)
    first_block = session.turns[0].runs[0].start
    tools = range(first_block, first_block + session.tool_tokens // traces.AGENT_BLOCK_TOKENS)
    encoded = {}
    for *_, number, pause_s in steps:
        turn, messages, tokens, due = session.turns[number], [], 0, 0
        for blocks in split(cut(turn), tools.stop):
            due += len(blocks) * BLOCK_TOKENS
            if blocks not in encoded:
                owner = session.tool_tokens if blocks.start in tools else session_id
                seed = f"{owner} {blocks.start - first_block}"
                # A message too short for its template overshoots, and the next makes up for it.
                encoded[blocks] = message(len(messages), seed, due - tokens)
            text, length = encoded[blocks]
            messages.append(text)
            tokens += length
        yield Request(
            session_id,
            pause_s / TIME_SCALE,
            body(messages, max(1, round(turn.output_tokens / TIME_SCALE))),
            tokens + REPLY_OPENING_TOKENS,
        )


def split(ranges, edge):
    for each in ranges:
        if each.start < edge < each.stop:
            yield from (range(each.start, edge), range(edge, each.stop))
        else:
            yield each


def message(index, seed, tokens):
    """A message's JSON and its true length, which is as near to `tokens` as the template allows."""
    role = "system" if index == 0 else "user" if index % 2 else "assistant"
    words = max(1, tokens - MESSAGE_TOKENS[role])
    text = json.dumps({"role": role, "content": llamacpp.text(seed, words)}, separators=(",", ":"))
    return text.encode(), words + MESSAGE_TOKENS[role]


def body(messages, output_tokens):
    return BODY % (vllm.MODEL.encode(), output_tokens, b",".join(messages))


def greeting():
    """A request too small to leave anything in a cache."""
    text, tokens = message(0, "greeting", 1)
    return Request("greeting", 0, body([text], 1), tokens + REPLY_OPENING_TOKENS)
