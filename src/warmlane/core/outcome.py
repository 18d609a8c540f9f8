from msgspec import Struct, field

from warmlane.core.attempt import Result
from warmlane.core.usage import Usage


class Outcome(Struct, kw_only=True):
    """What one call to an upstream came to. It is filled in as the reply arrives."""

    started_at: float
    streamed: bool = False
    result: Result = "abandoned"  # until something else ends it
    status: int | None = None
    error: str | None = None  # a kind of error, never its message
    error_status: int | None = None  # the status, or the one that an error inside a 200 stands for
    retry_after_s: float | None = None
    ttft_s: float | None = None
    duration_s: float = 0
    usage: Usage = field(default_factory=Usage)
    served_model: str | None = None
    served_by: str | None = None  # the host that a router names
    diagnosis: str | None = None  # the host's own reason for a miss
    service_tier: str | None = None
