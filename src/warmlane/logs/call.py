from msgspec import Struct

from warmlane.core.contract import Format
from warmlane.core.usage import Usage
from warmlane.wire.format import Request


class Call(Struct, kw_only=True, gc=False):
    """One request, as a log tells of it."""

    id: str  # the same wherever the request is logged again
    at: float
    model: str
    usage: Usage | None  # None: the log has no reply
    thread: str | None = None  # the session or subagent, where the log names it
    tenant: str | None = None  # a project, team or key
    caller: str | None = None  # an app or end user, which tells requests with no thread apart
    provider: str | None = None  # as the log spells it
    upstream: str | None = None  # where the log tells a provider's hosts apart
    format: Format | None = None
    service_tier: str | None = None
    ttft_s: float | None = None
    duration_s: float = 0
    failed: bool = False
    compacted: bool = False  # the first request after a compaction
    compacts: bool = False  # the request that makes one; with no tokens, only a mark that one was made
    diagnosis: str | None = None  # the host's own reason for a miss
    logged_usd: float | None = None  # by the logging tool's price list, which is not a bill
    no_cache_usd: float | None = None  # where the host states its discount
    request: Request | None = None


def project_of(folder: str | None) -> str | None:
    """The last part of a working folder, whichever system wrote the path."""
    return folder.replace("\\", "/").rstrip("/").rpartition("/")[2] or None if folder else None
