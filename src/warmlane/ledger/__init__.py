"""One row an attempt, and the little state that must outlive a restart."""

from warmlane.ledger.ledger import Ledger

__all__ = ["Ledger"]
