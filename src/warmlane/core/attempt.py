from typing import Literal

from msgspec import Struct

from warmlane.core.contract import Format
from warmlane.core.miss import Cause, Remedy
from warmlane.core.money import Rates

Kind = Literal[
    "request",  # a client's inference
    "ping",  # ours, to keep an entry alive
    "cache_object",  # the creation of a rented cache
    "rent",  # a stretch of its storage
]
Result = Literal[
    "ok",
    "error",  # the upstream answered with an error, as a status or inside its stream
    "failed",  # no reply: refused, reset or timed out
    "cut",  # the reply broke off, so its counts are partial
    "abandoned",  # the client left, so its counts are partial
]


class Attempt(Struct, kw_only=True, gc=False):
    """One call to one upstream: a row of the ledger. It holds no text of a prompt or reply."""

    request_id: str
    number: int  # from 1; a request that fails over has several attempts
    final: bool = False  # the attempt whose reply the client got
    kind: Kind
    started_at: float  # Unix time
    tenant: str | None
    format: Format
    model: str  # as the client named it
    served_model: str | None  # as the reply named it
    provider: str
    upstream: str
    reason: str = ""  # why this upstream
    edits: str = ""  # names of our edits, comma-separated
    streamed: bool
    result: Result
    status: int | None
    error: str | None  # a kind of error, never its message
    ttft_s: float | None  # for a whole reply, the time to its first byte
    duration_s: float
    held_s: float = 0  # in the gateway, before it was sent
    predicted_read_tokens: int | None = None  # our belief, apart from what the host reported
    input_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    long_write_tokens: int
    output_tokens: int | None
    billed_nano_usd: int | None  # the charge that the reply stated
    computed_nano_usd: int | None  # from the counts and `rates`
    no_cache_nano_usd: int | None
    unaided_nano_usd: int | None  # estimated: at this upstream, with only the client's own caching
    rates: Rates | None
    # Why it missed. These are filled in afterwards, off the request path.
    cause: Cause | None = None
    change: str | None = None  # the kind of change, or the name of the setting
    location: str | None = None
    char_offset: int | None = None
    ancestor_id: str | None = None
    lost_tokens: int | None = None
    lost_nano_usd: int | None = None
    remedy: Remedy | None = None  # the opt-in feature that would have helped
    remedy_nano_usd: int | None = None
    host_diagnosis: str | None = None
    story: str | None = None  # JSON: the candidates, and the prompt's shape
