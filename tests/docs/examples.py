"""Finds the examples in the README and the manual."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import typer

from warmlane.cli import app

ROOT = Path(__file__).parents[2]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
INLINE = re.compile(r"`([^`\n]+)`")
COMMAND = re.compile(r"(\w+=\S+ )*(warmlane|make|curl|docker|pytest|python|pip) (?!-m$)")


@dataclass(frozen=True)
class Example:
    place: str
    language: str  # in a sentence: `inline` for a command, `fragment` for one without its `warmlane`
    text: str

    def commands(self):
        """Each as one line, with no comment. In a `console` block, they are the lines after a `$`."""
        lines = self.text.replace("\\\n", " ").splitlines()
        if self.language == "console":
            lines = [line[2:] for line in lines if line.startswith("$ ")]
        return [
            re.sub(r"\s+#.*|\s*&\s*$", "", line).strip() for line in lines if shlex.split(line, comments=True)
        ]

    def output(self):
        lines = self.text.splitlines() if self.language == "console" else []
        return [" ".join(line.split()) for line in lines if not line.startswith(("$ ", "..."))]


def examples_in(name, text):
    def place(found):
        return f"{name}:{text.count(chr(10), 0, found.start()) + 1}"

    for found in FENCE.finditer(text):
        yield Example(place(found), found[1], dedent(found[2]))
    prose = FENCE.sub(lambda found: re.sub(r".", " ", found[0]), text)
    for found in INLINE.finditer(prose):
        if name == "benchmarks.md" and found[1].split()[0] in BENCHMARKS:  # the page says how to run them
            yield Example(place(found), "inline", f"python -m benchmarks.{found[1]}")
        elif found[1].split()[0] in SUBCOMMANDS and " --" in found[1]:
            yield Example(place(found), "fragment", found[1])
        elif COMMAND.match(found[1]):
            yield Example(place(found), "inline", found[1])


SUBCOMMANDS = typer.main.get_command(app).commands
BENCHMARKS = {path.stem for path in (ROOT / "benchmarks").iterdir()}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# An example that stands twice is run once.
EXAMPLES = list(
    {
        (each.language, each.text): each
        for path in PAGES
        for each in examples_in(path.name, path.read_text())
    }.values()
)
