"""`warmlane analyze`: the report, from other tools' logs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from warmlane.cli import filters
from warmlane.cli.common import ConfigOption, JsonFlag, print_json
from warmlane.core.errors import InputError

if TYPE_CHECKING:
    from warmlane.logs.analysis import Analysis


def analyze(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Log files or folders. By default, your coding agents'."),
    ] = None,
    as_json: JsonFlag = False,
    csv: filters.CsvFlag = False,
    by: filters.By = "cause",
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a self-contained page.")
    ] = None,
    since: filters.Since = None,
    until: filters.Until = None,
    tenant: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this project, team or key.")
    ] = None,
    model: filters.Model = None,
    upstream: filters.Upstream = None,
    provider: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose rules and prices apply, whatever the logs say.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Show hit rate, spend and what misses cost, from logs that you already have."""
    from tempfile import TemporaryDirectory

    from warmlane.cli import report_text
    from warmlane.cli.tables import console, plain
    from warmlane.config import load
    from warmlane.ledger import Selection, read_report
    from warmlane.logs import notes as wording
    from warmlane.logs.analysis import Analysis
    from warmlane.logs.hosts import Hosts
    from warmlane.logs.places import files_in, usual_places
    from warmlane.logs.skipped import Skipped
    from warmlane.logs.store import filling

    start, end = filters.period(since, until)
    selection = Selection(since=start, until=end, tenant=tenant, model=model, upstream=upstream)
    hosts, skipped = Hosts(load(config).providers, provider), Skipped()
    files = files_in(paths or [], skipped)
    if html and html.resolve() in (path.resolve() for path in paths or ()):
        raise InputError(f"--html {html} would overwrite a log; choose another file")
    with TemporaryDirectory(prefix="warmlane-") as folder:
        with filling(ledger := f"{folder}/ledger.db") as write:
            _read(analysis := Analysis(write, hosts, selection, skipped), files)
        result, warnings = read_report(ledger, Selection()), wording.warnings_of(skipped)
        for warning in warnings:
            typer.echo(plain(warning).plain, err=True)
        if paths and not analysis.counted and (warnings or not analysis.files):
            problem = "no request could be read from" if warnings else "there are no records in"
            raise InputError(f"{problem} {', '.join(map(str, paths))}")
        notes = wording.notes_on(analysis, result.totals)
        if not analysis.counted:
            places = dict.fromkeys(map(str, paths or (place for place, _ in usual_places())))
            notes.append(f"No requests were found in {', '.join(places)}. Name a log file or folder.")
        elif not analysis.requests:
            notes.append(f"None of the {len(analysis.counted):,} requests matches these filters.")
        if html:
            _write_page(html, ledger, notes + warnings)
    if as_json:
        extra = {"sources": wording.sources_of(analysis), "notes": notes, "skipped": skipped}
        print_json(report_text.as_json(result) | extra)
    elif csv:
        report_text.print_csv(result, by)
        typer.echo("\n".join(plain(note).plain for note in notes), err=True)
    else:
        if analysis.requests:
            report_text.print_report(result, selection)
            console().print()
        console().print(*map(plain, notes), sep="\n")


def _read(analysis: "Analysis", files: list[Path]) -> None:
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    errors = Console(stderr=True)
    columns = "{task.description}", BarColumn(), DownloadColumn(), TimeRemainingColumn()
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as progress:
        task = progress.add_task("Reading", total=sum(path.stat().st_size for path in files) or None)
        analysis.read(files, lambda size: progress.advance(task, size))
        progress.update(task, description="Explaining")
        analysis.finish()


def _write_page(path: Path, ledger: str, notes: list[str]) -> None:
    from warmlane.dashboard import standalone_page

    try:
        path.write_text(standalone_page(ledger, "Prompt caching in your logs", notes), encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
