"""The command line: one module a command. Each imports its heavy libraries only when it runs."""

from collections.abc import Callable

import typer

from warmlane.cli.audit import audit
from warmlane.cli.common import command
from warmlane.cli.plan import plan
from warmlane.cli.report import report
from warmlane.cli.serve import serve

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """A cache-aware LLM gateway: keeps each prompt on its warm cache and shows what that saves."""


COMMANDS: tuple[Callable[..., None], ...] = (serve, report, audit)
for each in COMMANDS:
    app.command()(command(each))
app.add_typer(plan, name="plan")
