"""Warmlane as users get it: in a fresh environment outside the checkout, with pip and a package index."""

import json
import os
import socket
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import processes
from tests.support.background import eventually, fetch, simulated
from tests.support.deploy_tools import output_of
from tests.support.gateway import CHAT, chat, words
from warmlane.sim import presets

pytestmark = pytest.mark.timeout(600)

ROOT = Path(__file__).parents[2]
# Nothing may lead back to the checkout, or to a developer's own ledger.
ENV = {
    name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "WARMLANE_", "GIT_"))
}


def wheel(folder):
    """`build` makes an sdist, and the wheel from that."""
    output_of(sys.executable, "-m", "build", "--outdir", folder, ROOT, env=ENV)
    [path] = folder.glob("*.whl")
    return path


def git_url(folder):
    """A new repository, so that changes which are not yet committed are tested too."""
    output_of("git", "init", "--bare", folder, env=ENV)
    git = ["git", "--git-dir", folder, "--work-tree", ROOT, "-c", "user.name=t", "-c", "user.email=t@t.test"]
    output_of(*git, "add", ".", cwd=ROOT, env=ENV)
    output_of(*git, "commit", "--no-gpg-sign", "--message", "All", cwd=ROOT, env=ENV)
    return f"git+file://{folder}"


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    def install(source, folder):
        venv.create(folder / "venv", symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python"]
        output_of(*pip, "install", "--no-compile", source(folder / "source"), cwd=folder, env=ENV)
        return folder

    with ThreadPoolExecutor() as pool:
        return {
            each: pool.submit(install, each, tmp_path_factory.mktemp("install")) for each in (wheel, git_url)
        }


@pytest.fixture(params=[wheel, git_url])
def home(installs, request):
    return installs[request.param].result()


def outside(home):
    return {"cwd": home, "env": ENV | {"XDG_DATA_HOME": str(home)}}


def files_in(package):
    paths = [path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {path.relative_to(package) for path in paths}


def test_the_package_is_whole_and_brings_no_extra(home):
    [packages] = home.glob("venv/lib/*/site-packages")
    assert files_in(packages / "warmlane") == files_in(ROOT / "src/warmlane")
    assert list(packages.glob("warmlane-*.dist-info/licenses/LICENSE"))
    assert not {"valkey", "psycopg", "opentelemetry", "zmq", "pytest"} & {p.name for p in packages.iterdir()}


def test_help_and_the_demo(home):
    assert "serve" in output_of(home / "venv/bin/warmlane", "--help", **outside(home))
    replicas = json.loads(output_of(home / "venv/bin/warmlane", "demo", "--json", **outside(home)))[
        "replicas"
    ]
    assert replicas["warmlane"]["hit_rate"] > replicas["scatter"]["hit_rate"]


@pytest.mark.parametrize(
    ("flag", "scheme", "extra"), [("--state", "valkey", "valkey"), ("--ledger", "postgresql", "postgres")]
)
def test_a_missing_extra_is_named(installs, flag, scheme, extra):
    home = installs[wheel].result()
    with socket.create_server((processes.HOST, 0)) as unused:
        url = f"{scheme}://{processes.HOST}:{unused.getsockname()[1]}/0"
        command = [home / "venv/bin/warmlane", "serve", "--port", "0", flag, url]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, **outside(home))
    assert done.returncode == 2 and f"[{extra}]" in done.stderr


def test_serve_and_its_dashboard(home):
    with simulated(presets.openai_old()) as [upstream]:
        port = processes.free_port()
        command = [home / "venv/bin/warmlane", "serve", "--upstream", f"openai={upstream}", "--port", port]
        with processes.running(command, port, "/healthz", **outside(home)) as gateway:
            for _ in range(2):
                fetch(gateway.url + CHAT, chat(words(3000), model="gpt-5"))
            eventually(lambda: "gpt-5" in fetch(f"{gateway.url}/dashboard/requests"))
            assert "<svg" in fetch(f"{gateway.url}/dashboard")
    totals = json.loads(output_of(home / "venv/bin/warmlane", "report", "--json", **outside(home)))["totals"]
    assert totals["requests"] == 2 and 0 < totals["cost_usd"] < totals["no_cache_cost_usd"]
