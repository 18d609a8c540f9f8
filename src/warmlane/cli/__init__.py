"""The command line: one module a command. Each imports its heavy libraries only when it runs."""

import typer

from warmlane.cli.analyze import analyze
from warmlane.cli.audit import audit
from warmlane.cli.common import command
from warmlane.cli.demo import demo
from warmlane.cli.doctor import doctor
from warmlane.cli.explain import explain
from warmlane.cli.lint import lint
from warmlane.cli.plan import plan
from warmlane.cli.rentals import rentals
from warmlane.cli.replay import replay
from warmlane.cli.report import report
from warmlane.cli.run import RUN_SETTINGS, run
from warmlane.cli.serve import serve

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """A cache-aware LLM gateway: keeps each prompt on its warm cache and shows what that saves."""


app.command()(command(serve))
app.command()(command(demo))
app.command(context_settings=RUN_SETTINGS)(command(run))
app.command()(command(report))
app.command()(command(explain))
app.command()(command(analyze))
app.command()(command(lint))
app.command()(command(audit))
app.command()(command(replay))
app.command()(command(doctor))
app.command()(command(rentals))
app.add_typer(plan, name="plan")
