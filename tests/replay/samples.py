import json
import random
from itertools import count

from warmlane.replay.traces import Turn


def turn(*ids, size=1000, out=1, at=0):
    return Turn(at, list(ids), [size * (n + 1) for n in range(len(ids))], out)


def mooncake(at_s, ids, out=10):
    return {"timestamp": at_s * 1000, "input_length": 512 * len(ids), "output_length": out, "hash_ids": ids}


def chat(conversations=40, turns=5, gap_s=20):
    """Conversations that start with 16 blocks and grow by 2."""
    rng, ids, lines = random.Random(0), count(), []
    for _ in range(conversations):
        start, blocks = rng.uniform(0, 100), [next(ids) for _ in range(16 + 2 * turns)]
        lines += [mooncake(start + gap_s * n, blocks[: 16 + 2 * n]) for n in range(turns)]
    return sorted(lines, key=lambda line: line["timestamp"])


def session(turns=6, gap_s=20, blocks=100):
    requests = [
        {"t": gap_s * n, "type": "s", "model": "m", "in": 64 * (blocks + 30 * n) + 5, "out": 20}
        | {"think_time": gap_s, "hash_runs": [[1, blocks + 30 * n]]}
        for n in range(turns)
    ]
    return {"id": "s", "block_size": 64, "tool_tokens": 640, "system_tokens": 640, "requests": requests}


def write(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path
