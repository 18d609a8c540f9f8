"""A bound on the bodies that one process holds."""

from warmlane.gateway.refusal import Refusal

LARGE = 1 / 256  # of the limit
SHARE_OF_LARGE = 3 / 4  # the rest is kept for small requests
RETRY_AFTER = {"Retry-After": "1"}

_held = 0


def held_bytes() -> int:
    return _held


def no_memory() -> Refusal:
    advice = "The gateway holds too many large requests. Send this one again in a moment."
    return Refusal(503, "gateway_busy", advice, RETRY_AFTER)


class Claim:
    """What one request holds. It grows only by bytes that have arrived, so a promise reserves nothing."""

    __slots__ = ("limit", "size")

    def __init__(self, limit_mb: int) -> None:
        self.limit, self.size = limit_mb << 20, 0

    def check(self, more: int) -> None:
        """Refuse what would not fit now."""
        size, limit = self.size + more, self.limit
        if size > LARGE * limit and size > (limit := int(SHARE_OF_LARGE * limit)):
            why = "The request needs more memory than server.in_flight_mb allows."
            raise Refusal(413, "request_too_large", why)
        if _held + more > limit:
            raise no_memory()

    def grow(self, more: int) -> None:
        global _held
        if more + _held > LARGE * self.limit:
            self.check(more)
        self.size += more
        _held += more

    def release(self) -> None:
        global _held
        _held -= self.size
        self.size = 0
