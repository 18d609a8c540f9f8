"""Which targets to leave alone, and for how long."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from warmlane.core.failover import NOT_ALLOWED, is_transient
from warmlane.core.outcome import Outcome
from warmlane.core.plan import Target
from warmlane.core.recent import Recent

MAX_BACKOFF_S = 30
MAX_RETRY_AFTER_S = 3600
ERRORS_BEFORE_REST = 3  # one request may be what a host chokes on
UNKNOWN_MODEL_S = 60
SUSPENSION_S = 3600
JUMP_S = 5

Lane = tuple[str, str, int]  # rate limits and model lists belong to a target, a model and a credential


class Suspicion(NamedTuple):
    until: float
    sure: bool


class Health:
    def __init__(self) -> None:
        self._down: Recent[Lane | str, tuple[int, float]] = Recent(20_000)  # failures in a row, until
        self._throttled: Recent[Lane, float] = Recent(20_000)
        self._suspensions: Recent[Lane, dict[str, Suspicion]] = Recent(10_000)
        self._troubled_until = self._suspended_until = self._noted_at = 0.0

    def rests(self, target: Target, credential: int, now: float) -> tuple[float, float]:
        """Until when the target is down, and until when it asked us to wait."""
        if now >= self._troubled_until:
            return 0, 0
        self._follow_clock(now)
        lane = (target.name, target.model, credential)
        down = max(self.down_until(target.name), (self._down.get(lane) or (0, 0))[1])
        return down, self._throttled.get(lane) or 0

    def down_until(self, name: str) -> float:
        return (self._down.get(name) or (0, 0))[1]

    def is_up(self, name: str) -> bool:
        """False from a failed connection until a request succeeds."""
        return not (self._down.get(name) or (0, 0))[0]

    def fit(self, names: Iterable[str], now: float) -> list[str]:
        """Those that are not down, or all of them if none is up."""
        if now >= self._troubled_until:
            return list(names)
        self._follow_clock(now)
        return [name for name in names if self.down_until(name) <= now] or list(names)

    def suspend(self, target: Target, credential: int, edits: Sequence[str], now: float) -> None:
        """The target refused one of these edits. They take turns at being left out until refusals stop."""
        self._follow_clock(now)
        lane, out = (target.name, target.model, credential), self.suspended(target, credential, now)
        if not edits or any(name in out for name in edits):  # it left before the last suspension
            return
        known = (self._suspensions.get(lane) or {}) if out else {}
        known = {name: each if each.sure else Suspicion(0, False) for name, each in known.items()}
        # One that comes round again stays out, since several must be to blame.
        suspect = min(edits, key=known.__contains__)
        known[suspect] = Suspicion(now + SUSPENSION_S, sure=suspect in known or len(edits) == 1)
        self._suspensions.put(lane, known)
        self._suspended_until = now + SUSPENSION_S

    def suspended(self, target: Target, credential: int, now: float) -> list[str]:
        """The optional edits that this target refused lately."""
        if now >= self._suspended_until:
            return []
        self._follow_clock(now)
        known = self._suspensions.get((target.name, target.model, credential)) or {}
        return [name for name, each in known.items() if each.until > now]

    def succeeded(self, target: Target, credential: int) -> None:
        if self._troubled_until:
            for key in (target.name, (target.name, target.model, credential)):
                if self._down.get(key):
                    self._down.put(key, (0, 0))

    def failed(
        self, target: Target, credential: int, outcome: Outcome, now: float, *, stateful: bool
    ) -> None:
        lane, status = (target.name, target.model, credential), outcome.error_status
        self._follow_clock(now)
        if outcome.retry_after_s is not None or status == 429:
            wait_s = 1 if outcome.retry_after_s is None else min(outcome.retry_after_s, MAX_RETRY_AFTER_S)
            self._throttled.put(lane, now + wait_s)
            self._troubled_until = max(self._troubled_until, now + wait_s)
        elif status is None:
            self.unreachable(target.name, now, grace=1 if outcome.error == "disconnected" else 0)
        elif is_transient(status) or (status in NOT_ALLOWED and not stateful):
            self._back_off(lane, now, grace=ERRORS_BEFORE_REST - 1)
        elif status == 404 and not stateful:
            # A router's host may be barred for good by the account's policies.
            failures = (self._down.get(lane) or (0, 0))[0] if target.host else 0
            self._rest(lane, failures + 1, now + UNKNOWN_MODEL_S * 2 ** min(failures, 6))

    def unreachable(self, name: str, now: float, grace: int = 0) -> None:
        self._follow_clock(now)
        self._back_off(name, now, grace)

    def _follow_clock(self, now: float) -> None:
        """After the clock is set back, rests would last that much longer, so they end."""
        if now < self._noted_at - JUMP_S:
            self._down = Recent(20_000, [(key, (count, 0)) for key, (count, _) in self._down.items()])
            self._throttled, self._suspensions = Recent(20_000), Recent(10_000)
            self._troubled_until = min(self._troubled_until, now)
        self._noted_at = now

    def _back_off(self, key: Lane | str, now: float, grace: int) -> None:
        failures, until = self._down.get(key) or (0, 0)
        if until > now:  # requests that were in flight together are one failure
            return
        rest_s = min(MAX_BACKOFF_S, 2 ** min(failures - grace + 1, 10)) if failures >= grace else 0
        self._rest(key, failures + 1, now + rest_s)

    def _rest(self, key: Lane | str, failures: int, until: float) -> None:
        self._down.put(key, (failures, until))
        self._troubled_until = max(self._troubled_until, until)
