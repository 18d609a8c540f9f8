"""The command line: one module a command. Each imports its heavy libraries only when it runs."""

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


for each in (serve, report, audit):
    app.command()(command(each))
app.add_typer(plan, name="plan")
