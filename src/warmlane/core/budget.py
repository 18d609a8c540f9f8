from msgspec import Struct

DAY_S = 86_400


class Budget(Struct):
    """Spending within one UTC day. Money is set aside first, so calls in flight cannot overdraw it."""

    day: int = 0
    spent_usd: float = 0

    def reserve(self, usd: float, limit_usd: float, now: float) -> bool:
        if now // DAY_S > self.day:
            self.day, self.spent_usd = int(now // DAY_S), 0
        if self.spent_usd + usd > limit_usd:
            return False
        self.spent_usd += usd
        return True

    def correct(self, reserved_usd: float, actual_usd: float, reserved_at: float) -> None:
        if reserved_at // DAY_S == self.day:
            self.spent_usd += actual_usd - reserved_usd
