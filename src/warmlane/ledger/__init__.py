"""One row an attempt, and the little state that must outlive a restart."""

from warmlane.ledger.ledger import Ledger
from warmlane.ledger.report import Report, Totals, read_report
from warmlane.ledger.selection import Selection

__all__ = ["Ledger", "Report", "Selection", "Totals", "read_report"]
