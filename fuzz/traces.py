"""The trace readers: a file is refused with a reason, or gives turns that can be replayed."""

from fuzz.oracles import saved
from tests.logs.samples import jsonl
from warmlane.core.errors import InputError
from warmlane.replay.files import read_trace

MOONCAKE = {"timestamp": 0, "input_length": 600, "output_length": 9, "hash_ids": [0, 1]}
REQUEST = {"t": 0, "type": "n", "model": "m", "in": 640, "out": 9, "think_time": 1}
REQUESTS = [
    REQUEST | {"hash_runs": [[1, 4], [9, 6]]},
    {"t": 5, "type": "subagent", "requests": [REQUEST | {"hash_ids": [20, 21, 30]}]},
    REQUEST | {"t": 9, "hash_ids": [1, 2, 3, 4, 15]},
]
SESSION = {"block_size": 64, "tool_tokens": 128, "system_tokens": 64, "requests": REQUESTS}
SEEDS = [jsonl([MOONCAKE, MOONCAKE | {"timestamp": 9}]).encode(), jsonl([SESSION] * 2).encode()]


def check(data):
    try:
        recording = read_trace(saved(data))
    except InputError:
        return
    times = [request.at for request in recording.requests]
    assert times == sorted(times)
    trace = recording.trace()
    for turn in (*trace.turns, *(turn for session in trace.sessions for turn in session)):
        assert len(turn.ids) == len(set(turn.ids)) == len(turn.ends) > 0
        assert turn.ends == sorted(set(turn.ends)) and turn.ends[0] > 0
