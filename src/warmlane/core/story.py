"""What a row keeps of its decision and its prompt, for `explain` and the dashboard."""

import msgspec
from msgspec import Struct

from warmlane.core.plan import Plan
from warmlane.core.prompt import Prompt

MAX_CANDIDATES = 5


class Choice(Struct, array_like=True, gc=False):
    upstream: str
    warm_tokens: int
    in_flight: int
    work: int  # prefill, load and the cost of moving, among equal targets
    bill: float  # for the conversation, in dollars or seconds, where unequal targets were compared
    down: bool


class Story(Struct, array_like=True, gc=False):
    """Token figures are our estimates."""

    tokens: int
    tool_tokens: int
    head_tokens: int  # tools and system prompt
    marks: list[tuple[int, str | None]]  # tokens up to each marker, and its lifetime
    candidates: list[Choice]  # best first


_encode = msgspec.json.Encoder().encode


def story_of(plan: Plan, sent: Prompt, tool_segments: int) -> str:
    choices = [
        Choice(
            c.target.name,
            c.warm_tokens,
            c.in_flight,
            int(c.work),
            round(c.bill, 6),
            c.down_until > 0 and not c.work,
        )
        for c in plan.candidates[:MAX_CANDIDATES]
    ]
    marks = [(sent.tokens_at(mark.depth), mark.ttl) for mark in sent.marks[-8:]]
    return _encode(
        Story(sent.tokens, sent.tokens_at(tool_segments), sent.tokens_at(sent.head), marks, choices)
    ).decode()


def read_story(text: str) -> Story:
    return msgspec.json.decode(text, type=Story)
