"""Each page: its queries, then its template. All of these block."""

from collections.abc import Sequence
from typing import get_args

from sqlalchemy import Connection

from warmlane.core.miss import Cause
from warmlane.dashboard import timeline
from warmlane.dashboard.charts import Charts
from warmlane.dashboard.live import Live
from warmlane.dashboard.markup import render
from warmlane.dashboard.picture import picture_of
from warmlane.dashboard.recent import read_recent
from warmlane.dashboard.view import RANGES, View
from warmlane.ledger import Selection, database
from warmlane.ledger.leases import leases_in
from warmlane.ledger.report import report_in
from warmlane.ledger.requests import read_request, why_missing
from warmlane.ledger.retention import pruned_before

OVERVIEW_REQUESTS, PAGE_REQUESTS = 10, 50
TIMEOUT_S = 10.0


def page_at(path: str, view: View, live: Live) -> tuple[int, str]:
    """The status and HTML for a path below the dashboard's root."""
    with database.reading(live.ledger, patience_s=TIMEOUT_S) as connection:
        match path.strip("/").split("/", 1):
            case [""] | ["requests"] if not (connection and timeline.read_extent(connection)):
                return 200, render("welcome", view=view, live=live)
            case [""] if connection:
                return 200, _overview(connection, view, live)
            case ["requests"] if connection:
                return 200, _requests(connection, view, live)
            case ["requests", request_id] if connection:
                if story := read_request(connection, request_id):
                    picture = picture_of(story.final, story.plan)
                    return 200, render("request", view=view, story=story, picture=picture)
                return 404, notice("No such request", why_missing(connection, request_id))
    return 404, notice("No such page", "The dashboard has nothing at this address.")


def notice(title: str, message: str) -> str:
    return render("notice", view=View(), title=title, message=message)


def standalone_page(ledger_location: str, title: str, notes: Sequence[str] = ()) -> str:
    """A whole ledger as one file, which links to nothing and fetches nothing."""
    with database.reading(ledger_location, must_exist=True) as connection:
        report = report_in(connection, "", Selection(), days=False)
        charts = None
        if extent := connection and timeline.read_extent(connection):
            steps = timeline.whole(extent.first_at, extent.last_at, pruned_before(connection))
            charts = Charts(steps, timeline.read_series(connection, Selection(), steps))
    return render(
        "standalone", view=None, title=title, notes=notes, report=report, extent=extent, charts=charts
    )


def _overview(connection: Connection, view: View, live: Live) -> str:
    steps = _steps(connection, view, live.now)
    selection = view.selection(steps.start, steps.stop)
    return render(
        "overview",
        view=view,
        live=live,
        names=timeline.read_names(connection, steps),
        report=report_in(connection, "", selection, days=False),
        charts=Charts(steps, timeline.read_series(connection, selection, steps)),
        rentals=[lease for lease in leases_in(connection, live.now) if lease.is_running(live.now)],
        rows=read_recent(connection, view, steps, OVERVIEW_REQUESTS),
    )


def _requests(connection: Connection, view: View, live: Live) -> str:
    steps = _steps(connection, view, live.now)
    rows = read_recent(connection, view, steps, PAGE_REQUESTS + 1)
    return render(
        "requests",
        view=view,
        names=timeline.read_names(connection, steps),
        causes=get_args(Cause),
        rows=rows[:PAGE_REQUESTS],
        has_older=len(rows) > PAGE_REQUESTS,
        pruned_before=horizon if steps.start < (horizon := pruned_before(connection)) else None,
    )


def _steps(connection: Connection, view: View, now: float) -> range:
    if length_s := RANGES[view.range]:
        return timeline.last(length_s, now, pruned_before(connection))
    extent = timeline.read_extent(connection) or timeline.Extent(now, now)
    return timeline.whole(extent.first_at, extent.last_at, pruned_before(connection))
