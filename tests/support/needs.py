"""Things that tests need from outside the repository."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("WARMLANE_SHARED", Path(__file__).parents[3] / "shared"))


def missing(reason):
    """Skip on a developer's machine, fail in CI."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def shared(name):
    """A file or folder of the public reference data that sits beside the checkout."""
    path = SHARED / name
    if not path.exists():
        missing(f"{name} is not in {SHARED}; set WARMLANE_SHARED to the folder of reference data")
    return path
