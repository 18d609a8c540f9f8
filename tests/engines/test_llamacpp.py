"""Conversations from the official SDKs, through a real gateway process, to two real llama.cpp servers."""

import random
from dataclasses import dataclass
from itertools import pairwise

import anthropic
import openai
import pytest

from tests.support import llamacpp, processes
from tests.support.llamacpp import MODEL, text
from tests.support.needs import missing

CONVERSATIONS = 4
TURNS = 4
REPLY_TOKENS = 4
# llama.cpp may overwrite a cached prompt with one that shares a quarter of it, so they share less.
SYSTEM = text("system", 16)
OPENING_TOKENS = 120
LATER_TOKENS = 20


@dataclass(frozen=True)
class Turn:
    """A reply, with the counts that the server put in it."""

    upstream: str
    text: str
    input_tokens: int
    cache_read_tokens: int
    output_tokens: int


def chat(client, history, stream):
    raw = client.chat.completions.with_raw_response.create(
        model=MODEL,
        messages=[{"role": "system", "content": SYSTEM}, *history],
        max_tokens=REPLY_TOKENS,
        temperature=0,
        **({"stream": True, "stream_options": {"include_usage": True}} if stream else {}),
    )
    if stream:
        chunks = list(raw.parse())
        said = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
        usage = chunks[-1].usage
    else:
        reply = raw.parse()
        said, usage = reply.choices[0].message.content, reply.usage
    upstream, cached = raw.headers["x-warmlane-upstream"], usage.prompt_tokens_details.cached_tokens
    return Turn(upstream, said, usage.prompt_tokens, cached, usage.completion_tokens)


def responses(client, history, stream):
    raw = client.responses.with_raw_response.create(
        model=MODEL,
        instructions=SYSTEM,
        input=[{"type": "message", **message} for message in history],
        max_output_tokens=REPLY_TOKENS,
        temperature=0,
        stream=stream,
    )
    reply = list(raw.parse())[-1].response if stream else raw.parse()
    usage = reply.usage
    upstream, cached = raw.headers["x-warmlane-upstream"], usage.input_tokens_details.cached_tokens
    return Turn(upstream, reply.output_text, usage.input_tokens, cached, usage.output_tokens)


def messages(client, history, stream):
    request = {"model": MODEL, "system": SYSTEM, "messages": history, "max_tokens": REPLY_TOKENS}
    request["extra_body"] = {"temperature": 0}
    if stream:
        with client.messages.stream(**request) as events:
            reply, headers = events.get_final_message(), events.response.headers
    else:
        raw = client.messages.with_raw_response.create(**request)
        reply, headers = raw.parse(), raw.headers
    usage, said = reply.usage, "".join(block.text for block in reply.content)
    cached = usage.cache_read_input_tokens
    return Turn(
        headers["x-warmlane-upstream"], said, usage.input_tokens + cached, cached, usage.output_tokens
    )


def connect(ask, url):
    if ask is messages:
        return anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0)
    return openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)


def converse(ask, client, stream):
    """Each conversation's turns. The order changes every round, so that mere rotation cannot look sticky."""
    order = random.Random(0)
    histories = [[] for _ in range(CONVERSATIONS)]
    conversations = [[] for _ in range(CONVERSATIONS)]
    for number in range(TURNS):
        for index in order.sample(range(CONVERSATIONS), CONVERSATIONS):
            seed = f"{ask.__name__} {stream} {index} {number}"
            question = text(seed, LATER_TOKENS if number else OPENING_TOKENS)
            histories[index].append({"role": "user", "content": question})
            turn = ask(client, histories[index], stream)
            histories[index].append({"role": "assistant", "content": turn.text})
            conversations[index].append(turn)
    return conversations


@pytest.fixture(scope="module")
def servers():
    if reason := llamacpp.why_unavailable():
        missing(reason)
    with llamacpp.replicas(2) as urls:
        yield urls


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("ask", [chat, responses, messages])
def test_every_later_turn_hits_and_the_ledger_agrees(servers, tmp_path, ask, stream):
    ledger = tmp_path / "ledger.db"
    flags = processes.upstream_flags("llamacpp", servers)
    with processes.serve(*flags, ledger=ledger) as gateway, connect(ask, gateway.url) as client:
        conversations = converse(ask, client, stream)

    for turns in conversations:
        assert turns[0].cache_read_tokens < turns[0].input_tokens - OPENING_TOKENS / 2
        for before, turn in pairwise(turns):
            assert turn.upstream == before.upstream
            # The last token of a prompt can merge with the first of the reply.
            assert turn.cache_read_tokens >= before.input_tokens - 1

    everything = [turn for turns in conversations for turn in turns]
    assert all(turn.text for turn in everything)
    assert len({turn.upstream for turn in everything}) == len(servers)

    totals = processes.report(ledger)["totals"]
    assert totals["requests"] == len(everything)
    for count in ("input_tokens", "cache_read_tokens", "output_tokens"):
        assert totals[count] == sum(getattr(turn, count) for turn in everything), count
