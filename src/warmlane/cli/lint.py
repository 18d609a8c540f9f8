import sys
from pathlib import Path
from typing import Annotated

import typer

from warmlane.cli.common import ConfigOption, JsonFlag, print_json
from warmlane.core.errors import InputError


def lint(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="Request bodies in order: JSON, a JSON array or JSON Lines; - for standard input.",
        ),
    ],
    provider: Annotated[
        str | None, typer.Option(help="Whose rules apply. By default, the model's maker's.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="For bodies that name none.")] = None,
    config: ConfigOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Find what keeps request bodies from being cached. Exits with 1 if anything does."""
    from dataclasses import asdict

    from warmlane.catalog import Catalog
    from warmlane.cli.tables import console, plain
    from warmlane.config import load
    from warmlane.lint import checks
    from warmlane.lint.files import bodies_in

    named = [each for path in files for each in bodies_in(_content(path), str(path))]
    for name, body in named:
        try:
            checks.read(body, model)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    catalog = Catalog(load(config).providers)
    findings = checks.lint(*(body for _, body in named), provider=provider, model=model, catalog=catalog)
    if as_json:
        print_json({"findings": [asdict(each) | {"file": named[each.request][0]} for each in findings]})
    else:
        out = console()
        for each in findings:
            place = each.location + (f", character {each.offset}" if each.offset is not None else "")
            cause = each.cause + (f" ({each.change})" if each.change else "")
            out.print(plain(f"{named[each.request][0]}: {place}: {cause}", "bold"), soft_wrap=True)
            out.print(f"  {each.fix}", soft_wrap=True)
        out.print(f"Requests: {len(named)}. Findings: {len(findings)}.")
    raise typer.Exit(1 if findings else 0)


def _content(path: Path) -> bytes:
    try:
        return sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
