"""`warmlane report`: hit rate, spend and net savings from the ledger."""

import atexit
import gc
from typing import Annotated

import typer

from warmlane.cli import filters
from warmlane.cli.common import ConfigOption, JsonFlag, LedgerOption, ledger_of, print_json


def report(
    ledger: LedgerOption = None,
    config: ConfigOption = None,
    as_json: JsonFlag = False,
    csv: filters.CsvFlag = False,
    by: filters.By = "cause",
    since: filters.Since = None,
    until: filters.Until = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tenant.")] = None,
    model: filters.Model = None,
    upstream: filters.Upstream = None,
) -> None:
    """Show hit rate, spend, net savings, and what misses cost."""
    from warmlane.cli import report_text
    from warmlane.ledger import Selection, read_report

    atexit.register(gc.freeze)  # or Python spends a sixth of the run collecting SQLAlchemy as it exits
    start, end = filters.period(since, until)
    selection = Selection(since=start, until=end, tenant=tenant, model=model, upstream=upstream)
    result = read_report(ledger_of(ledger, config), selection)
    if as_json:
        print_json(report_text.as_json(result))
    elif csv:
        report_text.print_csv(result, by)
        if result.rounding:
            typer.echo(result.rounding, err=True)
    else:
        report_text.print_report(result, selection)
