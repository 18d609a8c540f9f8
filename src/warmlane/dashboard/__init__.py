"""The ledger as web pages. They hold no script and fetch nothing."""

from warmlane.dashboard.live import Live
from warmlane.dashboard.markup import POLICY
from warmlane.dashboard.pages import notice, page_at, standalone_page
from warmlane.dashboard.view import View

__all__ = ["POLICY", "Live", "View", "notice", "page_at", "standalone_page"]
