"""The command line: one module a command. Each imports its heavy libraries only when it runs."""

from collections.abc import Callable

from warmlane.cli.analyze import analyze
from warmlane.cli.audit import audit
from warmlane.cli.common import command
from warmlane.cli.demo import demo
from warmlane.cli.doctor import doctor
from warmlane.cli.explain import explain
from warmlane.cli.help import Command, group
from warmlane.cli.lint import lint
from warmlane.cli.plan import plan
from warmlane.cli.rentals import rentals
from warmlane.cli.replay import replay
from warmlane.cli.report import report
from warmlane.cli.run import RUN_SETTINGS, run
from warmlane.cli.serve import serve

COMMANDS: list[Callable[..., None]] = [
    serve,
    demo,
    run,
    report,
    explain,
    analyze,
    lint,
    audit,
    replay,
    doctor,
    rentals,
]

app = group("A cache-aware LLM gateway: keeps each prompt on its warm cache and shows what that saves.")

for each in COMMANDS:
    app.command(cls=Command, context_settings=RUN_SETTINGS if each is run else None)(command(each))
app.add_typer(plan, name="plan")
