from typing import TYPE_CHECKING, Annotated

import typer

from warmlane.cli.common import ConfigOption, JsonFlag, LedgerOption, ledger_of, print_json
from warmlane.core.errors import InputError

if TYPE_CHECKING:
    from warmlane.ledger.requests import RequestStory


def explain(
    request_id: Annotated[str, typer.Argument(help="From the reply's x-warmlane-request-id header.")],
    ledger: LedgerOption = None,
    config: ConfigOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Tell one request's story: where it went and why, and why it missed."""
    from msgspec.structs import asdict

    from warmlane.ledger import database
    from warmlane.ledger.requests import read_request, why_missing

    location, request_id = ledger_of(ledger, config), request_id.strip()
    with database.reading(location) as connection:
        if not (story := read_request(connection, request_id) if connection else None):
            label = database.locate(location).label
            raise InputError(
                f"the ledger {label} has no request {request_id!r}. {why_missing(connection, request_id)}"
            )
    if not as_json:
        return _print(story)
    fields = {name: value for name, value in asdict(story).items() if name not in ("final", "plan")}
    return print_json(
        fields | {"candidates": [asdict(each) for each in story.plan.candidates] if story.plan else []}
    )


def _print(story: "RequestStory") -> None:
    from datetime import UTC, datetime

    from rich.table import Column, Table

    from warmlane.cli.tables import console, plain, table
    from warmlane.core.figures import count, money

    final, out = story.final, console()
    place = story.location and story.location + (
        f", character {story.offset:,}" if story.offset is not None else ""
    )
    outcome = story.cause or ("full hit" if final.result == "ok" else final.result)
    when = datetime.fromtimestamp(final.started_at, UTC)
    lines = {
        "Request": f"{final.model} ({final.format}) at {when:%Y-%m-%d %H:%M:%S} UTC",
        "Upstream": story.upstream + (f", because {story.why}" if story.why else ""),
        "Edits": ", ".join(story.edits) or "none",
        "Held": final.held_s and f"{final.held_s:.2f} s",
        "Read": f"{count(story.cache_read_tokens)} of {count(final.input_tokens)} tokens; "
        f"we expected {count(story.expected_read_tokens)}",
        "Written": final.cache_write_tokens and f"{count(final.cache_write_tokens)} tokens",
        "Cost": story.cost_basis
        and f"{money(story.cost_usd)} {story.cost_basis}; {money(story.no_cache_cost_usd)} with no cache",
        "Outcome": outcome + (f" ({story.change})" if story.change else ""),
        "Error": " ".join(str(each) for each in (final.status, final.error) if each)
        if final.result != "ok"
        else None,
        "Where": place,
        "Lost": story.lost_tokens
        and f"{count(story.lost_tokens)} tokens, {money(story.lost_usd)} (estimated)",
        "Compared with": story.ancestor_id,
        "The host says": story.host_diagnosis,
        "Fix": story.fix,
    }
    grid = Table.grid(Column(style="bold", no_wrap=True), padding=(0, 2))
    for name, text in lines.items():
        if text:
            grid.add_row(name, plain(str(text)))
    out.print(grid)
    if story.plan and len(story.plan.candidates) > 1:
        choices = table("Candidate, best first", "Warm tokens", "In flight", "Work", "Conversation")
        for each in story.plan.candidates:
            choices.add_row(
                plain(each.upstream + " (down)" * each.down),
                count(each.warm_tokens),
                str(each.in_flight),
                count(each.work or None),
                f"{each.bill:.4g}" if each.bill else "-",
            )
        out.print(
            "", choices, "Estimates. Work is in prefill tokens; a conversation's cost in dollars, or seconds."
        )
    if len(story.attempts) > 1:
        tries = table("Attempt", "Result", "Status", "Error", "Seconds")
        for row in story.attempts:
            tries.add_row(
                plain(row.upstream),
                row.result,
                str(row.status or "-"),
                plain(row.error or "-"),
                f"{row.duration_s:.2f}",
            )
        out.print("", tries)
