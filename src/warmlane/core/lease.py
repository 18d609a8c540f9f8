"""A rented cache object: a running bill."""

from typing import Literal

from msgspec import Struct

from warmlane.core.contract import Format

Api = Literal["gemini", "vertex", "moonshot"]

IDLE_S = 600  # unused for this long, an object is probably forgotten


class Lease(Struct, kw_only=True, eq=False):
    id: str
    owner: Literal["warmlane", "client"]
    state: Literal["pending", "active", "released"]  # pending: recorded, and perhaps created
    holder: str  # the gateway that looks after it
    api: Api
    provider: str
    upstream: str
    root: str  # the path that the host's cache objects are under
    tenant: str | None
    model: str
    name: str | None  # the host's
    tokens: int
    usd_per_hour: float | None
    creation_usd: float | None
    created_at: float
    expires_at: float
    last_used_at: float
    ended_at: float | None = None
    uses: int = 0
    booked_hours: int = 0  # of its rent, which are in the ledger

    @property
    def format(self) -> Format:
        return "chat" if self.api == "moonshot" else "gemini"

    @property
    def label(self) -> str:
        """Its display name at the host, and the only sign that an object is ours."""
        return f"warmlane-{self.id}"

    @property
    def committed_usd(self) -> float:
        return (self.creation_usd or 0) + (self.rent_usd(self.expires_at) or 0)

    def resize(self, tokens: int | None) -> None:
        """Take the host's count in place of our estimate."""
        if tokens and self.tokens:
            self.usd_per_hour = self.usd_per_hour and self.usd_per_hour * tokens / self.tokens
            self.creation_usd = self.creation_usd and self.creation_usd * tokens / self.tokens
            self.tokens = tokens

    def rent_usd(self, until: float) -> float | None:
        hours = max(0, min(until, self.ended_at or self.expires_at) - self.created_at) / 3600
        return None if self.usd_per_hour is None else self.usd_per_hour * hours

    def is_running(self, now: float) -> bool:
        return self.state != "released" and now < self.expires_at

    def is_idle(self, now: float) -> bool:
        return self.is_running(now) and now - self.last_used_at >= IDLE_S
