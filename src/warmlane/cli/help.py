"""Plain `--help`. Typer's boxed one takes as long to import as all the rest, and gives flags a type."""

from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup


class Command(TyperCommand):
    """Lists options under the headings that their `rich_help_panel` names."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                heading = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name}s"
                sections.setdefault(heading[0].upper() + heading[1:], []).append(record)
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


class Group(TyperGroup):
    """Wraps a command's summary, where Typer would cut it short."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # Typer loads Pydantic to convert an absent --help, which would double the time of a command's own.
        self.add_help_option = not (args and args[0] in self.commands)
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, each.get_short_help_str(200)) for name, each in self.commands.items()])


def group(summary: str) -> typer.Typer:
    return typer.Typer(
        cls=Group,
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
