"""Hit rate and time to first token on two real llama.cpp servers: Warmlane beside round robin.

Round robin sends each request straight to the next server in turn, with no proxy between. Conversations
take their turns in an order that is shuffled every round; in a fixed order, round robin over two servers
would keep each of an even number of conversations on one server. Requests go one at a time, each policy
gets fresh servers with room for every conversation, and the counts are the servers' own.
"""

import argparse
import json
import random
import statistics
import time
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, pairwise

import openai
from rich.console import Console
from rich.table import Table

from tests.support import llamacpp, processes
from tests.support.llamacpp import MODEL, text

SERVERS = 2
# llama.cpp may overwrite a cached prompt with one that shares a quarter of it, so they share less.
SYSTEM_TOKENS = 150
OPENING_TOKENS = 600
LATER_TOKENS = 100
REPLY_TOKENS = 8


@dataclass(frozen=True)
class Turn:
    upstream: str
    text: str
    ttft_s: float
    input_tokens: int
    cached_tokens: int


def connect(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)


@contextmanager
def warmlane():
    with (
        llamacpp.replicas(SERVERS) as urls,
        processes.serve(*processes.upstream_flags("llamacpp", urls)) as gateway,
    ):
        yield cycle([connect(gateway.url)])


@contextmanager
def round_robin():
    with llamacpp.replicas(SERVERS) as urls:
        yield cycle([connect(url) for url in urls])


def ask(client, messages):
    create, started = client.chat.completions.create, time.perf_counter()
    stream = create(
        model=MODEL,
        messages=messages,
        max_tokens=REPLY_TOKENS,
        temperature=0,
        stream=True,
        stream_options={"include_usage": True},
    )
    pieces, ttft_s = [], None
    for chunk in stream:
        if chunk.choices and (piece := chunk.choices[0].delta.content):
            ttft_s = ttft_s or time.perf_counter() - started
            pieces.append(piece)
    upstream = stream.response.headers.get("x-warmlane-upstream", str(client.base_url))
    usage = chunk.usage
    return Turn(
        upstream, "".join(pieces), ttft_s, usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens
    )


def converse(policies, count, turns, seed):
    """Each policy's conversations. Policies alternate request by request, so other load slows them alike."""
    order = random.Random(seed)
    system = {"role": "system", "content": text("system", SYSTEM_TOKENS)}
    histories = {name: [[system] for _ in range(count)] for name in policies}
    conversations = {name: [[] for _ in range(count)] for name in policies}
    for number in range(turns):
        for index in order.sample(range(count), count):
            question = text(f"{seed} {index} {number}", LATER_TOKENS if number else OPENING_TOKENS)
            for name, clients in policies.items():
                history = histories[name][index]
                history.append({"role": "user", "content": question})
                turn = ask(next(clients), history)
                history.append({"role": "assistant", "content": turn.text})
                conversations[name][index].append(turn)
    return conversations


def hit_rate(turns):
    return sum(turn.cached_tokens for turn in turns) / sum(turn.input_tokens for turn in turns)


def summarize(conversations):
    steps = [step for turns in conversations for step in pairwise(turns)]
    later = [turn for _, turn in steps]
    waits = [turn.ttft_s for turn in later]
    return {
        "hit_rate": hit_rate([turn for turns in conversations for turn in turns]),
        "later_hit_rate": hit_rate(later),
        "later_stayed_share": statistics.fmean(a.upstream == b.upstream for a, b in steps),
        "later_full_hit_share": statistics.fmean(b.cached_tokens >= a.input_tokens - 1 for a, b in steps),
        "later_ttft_mean_s": statistics.fmean(waits),
        "later_ttft_median_s": statistics.median(waits),
        "later_ttft_p90_s": statistics.quantiles(waits, n=10, method="inclusive")[-1],
        "first_ttft_mean_s": statistics.fmean(turns[0].ttft_s for turns in conversations),
    }


ROWS = {
    "hit_rate": ("All turns: tokens read from cache", "{:.1%}"),
    "later_hit_rate": ("Later turns: tokens read from cache", "{:.1%}"),
    "later_stayed_share": ("Later turns: on the same server", "{:.0%}"),
    "later_full_hit_share": ("Later turns: whole previous prompt cached", "{:.0%}"),
    "later_ttft_mean_s": ("Later turns: first token, mean", "{:.3f} s"),
    "later_ttft_median_s": ("Later turns: first token, median", "{:.3f} s"),
    "later_ttft_p90_s": ("Later turns: first token, p90", "{:.3f} s"),
    "first_ttft_mean_s": ("First turns: first token, mean", "{:.3f} s"),
}


def show(results):
    table = Table("", *results, caption="Round robin: servers in turn, conversations in shuffled order")
    for key, (label, style) in ROWS.items():
        table.add_row(label, *(style.format(result[key]) for result in results.values()))
    Console().print(table)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.llamacpp", description=__doc__)
    parser.add_argument("--conversations", type=int, default=16)
    parser.add_argument("--turns", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    options = parser.parse_args()
    if min(options.conversations, options.turns) < 2:
        parser.error("--conversations and --turns must be at least 2")
    if reason := llamacpp.why_unavailable():
        parser.error(reason)
    with round_robin() as direct, warmlane() as routed:
        policies = {"round_robin": direct, "warmlane": routed}
        conversations = converse(policies, options.conversations, options.turns, options.seed)
    results = {name: summarize(conversations[name]) for name in policies}
    if options.json:
        print(json.dumps(results, indent=2))
    else:
        show(results)


if __name__ == "__main__":
    main()
