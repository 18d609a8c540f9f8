import json

import pytest
from typer.testing import CliRunner

from warmlane.cli import app

FOLDERS = "CLAUDE_CONFIG_DIR CODEX_HOME OPENCODE_DATA_DIR GEMINI_CLI_HOME XDG_CONFIG_HOME XDG_DATA_HOME"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty one, so that no test reads a developer's own logs."""
    for name in FOLDERS.split():
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def run():
    return lambda *arguments: CliRunner().invoke(
        app, ["analyze", *map(str, arguments)], catch_exceptions=False
    )


@pytest.fixture
def analyze(run):
    """The JSON report, with `counts` and `lost` added for short assertions."""

    def report(*arguments):
        result = run(*arguments, "--json")
        assert result.exit_code == 0, result.output
        found = json.loads(result.stdout)
        names = ("requests", "input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
        places = [(miss["cause"], place) for miss in found["misses"] for place in miss["places"]]
        return found | {
            "counts": tuple(found["totals"][name] for name in names),
            "lost": {p["change"] or cause: p["lost_tokens"] for cause, p in places if p["lost_tokens"]},
        }

    return report
