"""What the doctor reports."""

from typing import Literal

from msgspec import Struct

# "fail": broken, and the operator can mend it. "warn": it works less well than it could.
# "note": a fact or advice that needs no action now. "skip": not found out.
Status = Literal["ok", "fail", "warn", "note", "skip"]


class Check(Struct, frozen=True):
    name: str
    status: Status
    detail: str
    fix: str | None = None


class Examined(Struct, kw_only=True):
    name: str
    provider: str
    url: str
    model: str | None = None
    probes: int = 0
    checks: list[Check] = []


class Diagnosis(Struct, kw_only=True):
    ok: bool
    setup: list[Check]
    upstreams: list[Examined]
