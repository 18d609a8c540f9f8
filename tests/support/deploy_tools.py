"""Docker Compose, Prometheus and promtool. `.ci/install-deploy-tools` puts them in their default place."""

import os
import subprocess
from pathlib import Path

from tests.support.llamacpp import CACHE
from tests.support.needs import missing

PROGRAMS = Path(os.environ.get("WARMLANE_DEPLOY_TOOLS") or CACHE / "deploy/bin")


def program(name):
    if not (PROGRAMS / name).exists():
        missing(f"{name} is not in {PROGRAMS}: run .ci/install-deploy-tools, or set WARMLANE_DEPLOY_TOOLS")
    return PROGRAMS / name


def output_of(*command, **options):
    """Fails with all that the command printed, unless it succeeds."""
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}:\n{done.stdout}{done.stderr}"
    return done.stdout
