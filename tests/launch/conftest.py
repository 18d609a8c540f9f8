import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from warmlane import config
from warmlane.catalog import Catalog
from warmlane.launch import plan_launch

GATEWAY = "http://127.0.0.1:1"


@dataclass
class Planned:
    command: list
    env: dict
    launch: object

    def host_of(self, url):
        """Where the gateway would send a request for this base URL."""
        assert url.startswith(GATEWAY + "/")
        name, slash, path = url.removeprefix(GATEWAY + "/").partition("/")
        return Catalog(self.launch.config.providers).provider(name).url + slash + path


@dataclass
class Machine:
    root: Path

    @property
    def home(self):
        return self.root / "home"

    @property
    def project(self):
        return self.home / "project"

    def write(self, path, content):
        path = self.root / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def plan(self, *command, toml="", **env):
        env = {"HOME": str(self.home), **env}
        launch = plan_launch(command, env, self.project, config.parse(toml), self.root)
        return Planned(launch.command(GATEWAY), launch.env(GATEWAY), launch)


@pytest.fixture
def machine(tmp_path):
    (tmp_path / "home/project/.git").mkdir(parents=True)
    return Machine(tmp_path)
