"""Growing agent conversations that share a system prompt and tools."""

import random
from dataclasses import dataclass

import msgspec

from benchmarks.harness.formats import Exchange, Format, Preamble, Tool
from benchmarks.harness.text import code, prose

TURNS = 10  # the first is cold, so a tenth of requests are
MAX_PREAMBLE_BYTES = 30_000  # about what coding agents send
MAX_EXCHANGE_BYTES = 4_000  # on average; beyond this, longer conversations have more messages


@dataclass(frozen=True)
class Request:
    format: Format
    ref: str  # ends the prompt, and must come back in the reply
    stream: bool
    expects_usage: bool
    fields: bytes  # a JSON object that lacks only the model, which differs between gateways

    def path(self, model):
        return self.format.path(model, self.stream)

    def body(self, model):
        if self.format.model_in_path:
            return self.fields
        return b'{"model":%s,%s' % (msgspec.json.encode(model), memoryview(self.fields)[1:])


def request(format, preamble, history, *, markers=False, stream=False, ask_usage=True):
    fields = format.fields(preamble, history, markers) | (format.stream_fields(ask_usage) if stream else {})
    return Request(format, history[-1].ref, stream, ask_usage, msgspec.json.encode(fields))


def preamble(rng, system_bytes, tool_bytes=0):
    count = round(tool_bytes / 1000)
    tools = [Tool(f"tool_{n}", prose(rng, tool_bytes / count * 0.75)) for n in range(count)]
    return Preamble(prose(rng, system_bytes), tools)


def exchanges(rng, mean_bytes, *, tools):
    """One conversation without end. With tools, most exchanges are a call and its result."""
    name = f"{rng.getrandbits(32):08x}"
    yield Exchange(f"ref-{name}-0", None, None, prose(rng, mean_bytes / 2))
    number = 0
    while True:
        number += 1
        ref, size = f"ref-{name}-{number}", mean_bytes * min(rng.lognormvariate(-0.5, 1), 8)
        if tools and rng.random() < 0.7:
            yield Exchange(ref, prose(rng, size * 0.1), code(rng, size * 0.1), code(rng, size * 0.8))
        else:
            yield Exchange(ref, prose(rng, size * 0.6), None, prose(rng, size * 0.4))


def conversations(format, size, count, seed, **options):
    """Conversations of TURNS requests each, which pass through `size` bytes halfway."""
    rng = random.Random(seed)
    shared = min(size * 0.25, MAX_PREAMBLE_BYTES)
    start = preamble(rng, shared * 0.4, shared * 0.6)
    mean_bytes = min(size / 40, MAX_EXCHANGE_BYTES)

    def size_of(history):
        return len(request(format, start, history, **options).fields)

    def conversation():
        source = exchanges(rng, mean_bytes, tools=bool(start.tools))
        history = [next(source) for _ in range(TURNS // 2)]
        while (room := size - size_of(history)) > mean_bytes:
            history += [next(source) for _ in range(int(room / mean_bytes / 3) or 1)]
        history += [next(source) for _ in range(TURNS // 2)]
        ends = range(len(history) - TURNS + 1, len(history) + 1)
        return [request(format, start, history[:end], **options) for end in ends]

    return [conversation() for _ in range(count)]
