"""The Dockerfile's instructions, carried out in a folder. No image is built: that takes a Docker engine."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import processes
from tests.support.background import eventually
from tests.support.deploy_tools import output_of

ROOT = Path(__file__).parents[2]
TEXT = re.sub(r"\\\n", "", (ROOT / "Dockerfile").read_text())
BUILD, IMAGE = (re.findall(r"^([A-Z]+) (.*)", stage, re.M) for stage in TEXT.split("FROM ")[1:])
SETTINGS = dict(IMAGE)


def test_only_what_is_copied_reaches_the_builder():
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    copied = {name for kind, rest in BUILD if kind == "COPY" for name in rest.split()[:-1]}
    assert "*" in rules
    assert {rule[1:] for rule in rules if rule.startswith("!")} == copied


def test_the_user_is_not_root_and_owns_the_data():
    assert int(SETTINGS["USER"].partition(":")[0]) > 0
    data = SETTINGS["VOLUME"]
    assert ("COPY", f"--from=build --chown={SETTINGS['USER']} {data} {data}") in IMAGE


@pytest.mark.timeout(600)
def test_it_installs_starts_passes_its_health_check_and_stops(tmp_path):
    port = processes.free_port()

    def here(text):
        text = re.sub(r"(?<![\w/])(?=/(source|opt|data)\b)", str(tmp_path), text)
        return text.replace("0.0.0.0", processes.HOST).replace("8787", str(port))

    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "WARMLANE_"))}
    # Despite its name, pip reads this variable as the value of `compile`. Compiling takes half of the time.
    env |= {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "PIP_NO_COMPILE": "0"}
    for kind, rest in BUILD:
        if kind == "RUN":
            output_of("sh", "-c", here(rest), env=env, cwd=tmp_path)
            continue
        *sources, target = here(rest).split()
        Path(target).mkdir(parents=True)
        for source in (ROOT / name for name in sources):
            shutil.copytree(source, target, dirs_exist_ok=True) if source.is_dir() else shutil.copy(
                source, target
            )
    shutil.rmtree(tmp_path / "source")  # the second stage does not have it

    env = dict(each.split("=") for each in here(SETTINGS["ENV"]).replace("$PATH", os.defpath).split())
    output_of("python", "-c", "import valkey, psycopg, opentelemetry.exporter.otlp.proto.http", env=env)
    check = json.loads(here(SETTINGS["HEALTHCHECK"].partition("CMD")[2]))
    command = [*json.loads(SETTINGS["ENTRYPOINT"]), *json.loads(here(SETTINGS["CMD"])), "--port", str(port)]
    with subprocess.Popen(
        command, env=env, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as gateway:
        try:
            eventually(lambda: subprocess.run(check, env=env, capture_output=True).returncode == 0)
            gateway.send_signal(signal.SIGTERM)
            log = gateway.communicate(timeout=30)[0]
        finally:
            gateway.kill()
    assert gateway.returncode == 0
    assert [json.loads(line) for line in log.splitlines()]
    assert list(Path(here(SETTINGS["VOLUME"])).rglob("ledger.db"))
