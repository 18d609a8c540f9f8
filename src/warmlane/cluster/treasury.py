"""One daily budget for all gateways, and one taker for each job that costs money.

A gateway adds the money to its own account and announces that. It goes ahead if, when its announcement comes
back through the log, the accounts fit the budget. Of two that race, the later one has heard the earlier.
"""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from warmlane.cluster.link import Link
from warmlane.core.recent import Recent

DAY_S = 86_400

Purpose = Literal["pings", "rent"]


class Account(Struct):
    """What one gateway has spent, or set aside, on one purpose in one UTC day."""

    gateway: str
    purpose: Purpose
    day: int
    usd: float = 0
    version: int = 0


class Bid(Struct):
    job: int
    until: float


class Statement(Struct):
    accounts: list[Account]
    bid: Bid | None = None


class Treasury:
    def __init__(self, link: Link, clock: Callable[[], float], can_record: Callable[[], bool]) -> None:
        self._link, self._clock, self._can_record = link, clock, can_record
        self.limits: dict[Purpose, float] = {"pings": 0, "rent": 0}
        self.on_change: Callable[[], None] = lambda: None
        self._accounts: dict[tuple[str, Purpose, int], Account] = {}
        self._bids: Recent[int, float] = Recent(50_000)
        link.on(Statement, lambda statement, _: self.merge(statement))
        link.on_beat.append(self._repeat)

    def covers(self, purpose: Purpose, usd: float) -> bool:
        """Whether it is worth asking. We spend only what we can record, and the others can hear of."""
        limit = self.limits[purpose]
        fits = limit > 0 and self._spent_usd(purpose, self._clock()) + usd <= limit
        return fits and self._link.settled and self._can_record()

    async def reserve(self, purpose: Purpose, usd: float, now: float, bid: Bid | None = None) -> bool:
        """Set money aside before it is spent, so that calls in flight cannot overdraw the budget."""
        if not self.covers(purpose, usd) or self._is_taken(bid, now):
            return False

        def judge() -> bool:
            taken = self._is_taken(bid, now)
            self._note(bid)
            return not taken and self._spent_usd(purpose, now) <= self.limits[purpose]

        granted = await self._link.agree(Statement([self._add(purpose, usd, now)], bid), judge)
        if not granted:
            self.correct(purpose, -usd, now)
        return granted

    def correct(self, purpose: Purpose, usd: float, reserved_at: float) -> None:
        """By how much more the true cost was."""
        self._link.tell(Statement([self._add(purpose, usd, reserved_at)]))

    def statement(self) -> Statement:
        # Yesterday's are kept for a gateway whose clock is behind.
        since = self._clock() // DAY_S - 1
        self._accounts = {key: account for key, account in self._accounts.items() if account.day >= since}
        return Statement(list(self._accounts.values()))

    def merge(self, statement: Statement) -> None:
        self._note(statement.bid)
        for account in statement.accounts:
            known = self._accounts.get(key := (account.gateway, account.purpose, account.day))
            if known is None or account.version > known.version:
                self._accounts[key] = account

    def _repeat(self) -> None:
        """Those of gateways that have stopped, too: the server may have lost them."""
        if self._accounts:
            self._link.tell(self.statement())

    def _add(self, purpose: Purpose, usd: float, now: float) -> Account:
        key = (self._link.members.me, purpose, int(now // DAY_S))
        account = self._accounts.setdefault(key, Account(*key))
        account.usd, account.version = account.usd + usd, account.version + 1
        self.on_change()
        return account

    def _spent_usd(self, purpose: Purpose, now: float) -> float:
        today = int(now // DAY_S)
        days = (today, today + 1)  # another's clock may be past midnight
        return sum(
            [each.usd for each in self._accounts.values() if each.purpose == purpose and each.day in days]
        )

    def _is_taken(self, bid: Bid | None, now: float) -> bool:
        return bid is not None and (self._bids.get(bid.job) or 0) > now

    def _note(self, bid: Bid | None) -> None:
        if bid:
            self._bids.put(bid.job, bid.until)
