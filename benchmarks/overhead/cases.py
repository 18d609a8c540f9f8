"""What is measured, and the load that measures it."""

from dataclasses import dataclass, replace

from benchmarks.harness import workload
from benchmarks.harness.formats import FORMATS
from benchmarks.harness.replies import CHUNKS

SIZES = {"1KB": 1_000, "20KB": 20_000, "400KB": 400_000, "4MB": 4_000_000}
STREAM = "stream"
CLIENTS = 16
STREAMS = 64
CONVERSATIONS_PER_CLIENT = {"1KB": 4, "20KB": 3, "400KB": 1, "4MB": 1}


@dataclass(frozen=True)
class Case:
    format: str
    size: str  # a key of SIZES, or STREAM
    markers: bool = False
    ask_usage: bool = True

    @property
    def variant(self):
        return self.format + (" + markers" if self.markers else "") + ("" if self.ask_usage else ", no usage")

    @property
    def as_chat(self):
        return replace(self, format="chat", markers=False)

    def load(self, seed, *, scale=1, light=False):
        """Each client's requests. The light load is for gateways that are too slow for the whole one."""
        format, seed = FORMATS[self.format], f"{self} {seed}"
        if self.size == STREAM:
            options = {"stream": True, "ask_usage": self.ask_usage}
            count = CLIENTS if light else STREAMS
            conversations = workload.conversations(format, SIZES["1KB"], count, seed, **options)
            return [turns[:scale] for turns in conversations]
        count = CLIENTS * (1 if light else CONVERSATIONS_PER_CLIENT[self.size] * scale)
        conversations = workload.conversations(format, SIZES[self.size], count, seed, markers=self.markers)
        if light:
            middle = workload.TURNS // 2
            return [turns[middle - 1 : middle + 1] for turns in conversations]
        return [[turn for turns in conversations[n::CLIENTS] for turn in turns] for n in range(CLIENTS)]

    def units(self, load):
        """What the CPU time is divided by: chunks for streams, and otherwise requests."""
        return sum(map(len, load)) * (CHUNKS if self.size == STREAM else 1)


def select(formats, sizes, markers):
    for size in sizes:
        for format in formats:
            if size == STREAM:
                yield Case(format, size)
                if format == "chat":
                    yield Case(format, size, ask_usage=False)
            elif FORMATS[format].has_markers:
                yield from (Case(format, size, marked) for marked in markers)
            else:
                yield Case(format, size)
