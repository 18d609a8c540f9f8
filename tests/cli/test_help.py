import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from warmlane.cli import app
from warmlane.cli.common import parse_count

ROOT = typer.main.get_command(app)
PAGES = [
    [],
    *([name] for name in ROOT.commands),
    *(["plan", name] for name in ROOT.commands["plan"].commands),
]
HEAVY = {
    "aiohttp",
    "alembic",
    "asyncio",
    "genai_prices",
    "jinja2",
    "pydantic",
    "rich",
    "sqlalchemy",
    "uvloop",
}


def help_of(*words):
    result = CliRunner().invoke(app, [*words, "--help"])
    assert result.exit_code == 0
    return result.stdout


@pytest.mark.parametrize("words", PAGES, ids=" ".join)
def test_flags_have_no_type(words):
    assert "--help" in (page := help_of(*words))
    assert "<bool>" not in page


def test_summaries_are_whole_and_options_keep_their_headings():
    assert "then print its savings to standard error." in " ".join(help_of().split())
    assert "Self-hosted:\n  --gpu-price USD" in help_of("plan", "break-even")


def test_help_loads_no_heavy_library():
    script = f"""
import sys
from warmlane.cli import app
for words in {PAGES}:
    app([*words, "--help"], standalone_mode=False)
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1].split()
    assert "typer" in loaded
    assert not HEAVY.intersection(loaded)


@pytest.mark.parametrize(
    ("text", "count"), [("7", 7), ("100k", 100_000), ("2.4M", 2_400_000), ("1_000", 1000)]
)
def test_counts_take_a_unit(text, count):
    assert parse_count(text) == count


@pytest.mark.parametrize("text", ["", "k", "1.5", "1e3", "10kb", "nan", "9" * 400])
def test_a_bad_count_is_bad_usage(text):
    result = CliRunner().invoke(app, ["plan", "break-even", "--tokens", text])
    assert result.exit_code == 2
    assert "write 100000, 100k or 2.4M" in result.stderr
