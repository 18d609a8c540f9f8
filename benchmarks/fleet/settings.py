"""The fleets and their loads, and how they are shrunk to fit a small machine."""

from dataclasses import dataclass

# FleetWorker in tests/support/stub_worker.py assumes both.
PROMPT_SCALE = 32  # divides prompts and caches
TIME_SCALE = 16  # divides outputs and time: a second on the wall is this many trace seconds

REPLICAS = 3
CACHE_BLOCKS = {"0.6M": 1172, "2.4M": 4688}  # by a replica's tokens before shrinking


@dataclass(frozen=True)
class Setting:
    cache: str
    users: int
    overloaded: bool
    warmup_s: float = 15
    measure_s: float = 45


SETTINGS = {
    "overload-small": Setting("0.6M", 38, overloaded=True),
    "overload-large": Setting("2.4M", 120, overloaded=True, warmup_s=35),
    # All users join cold, and the waits of that burst would swamp the short ones that follow.
    "unsaturated": Setting("2.4M", 45, overloaded=False, warmup_s=30, measure_s=30),
}
