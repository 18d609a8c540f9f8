import json
import shlex

import pytest
from typer.testing import CliRunner

from warmlane.cli import app


class Plan:
    """Runs `warmlane plan`. Calling it gives the JSON."""

    def __call__(self, line):
        return json.loads(self.text(f"{line} --json"))

    def text(self, line):
        return self._run(line, 0).stdout

    def refusal(self, line):
        return self._run(line, 2).stderr

    def _run(self, line, status):
        result = CliRunner().invoke(app, ["plan", *shlex.split(line)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result


@pytest.fixture
def plan():
    return Plan()


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file"):
        path = tmp_path / name
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        return path

    return save
