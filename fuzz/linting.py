"""Lint, and the comparison of two requests that the gateway's explanations share with it."""

from contextlib import suppress

from fuzz.bodies import BODIES, text, turn
from tests.logs.samples import jsonl
from warmlane.catalog import Catalog
from warmlane.core.errors import InputError
from warmlane.lint import lint
from warmlane.lint.files import bodies_in

DOCUMENT = text("A long report. " * 300, cache_control={"type": "ephemeral", "ttl": "1h"})
ASKED = {"model": "claude-opus-5", "max_tokens": 9, "messages": [turn("user", [text("Why?"), DOCUMENT])]}
SEEDS = [*(body + b"\n" + body for body in BODIES if b"\n" not in body), jsonl([ASKED] * 2).encode()]

_catalog = Catalog()


def check(data):
    with suppress(InputError):
        bodies = [body for _, body in bodies_in(data, "file")[:4]]
        findings = lint(*bodies, catalog=_catalog)
        assert all(each.fix and each.location and 0 <= each.request < len(bodies) for each in findings)
        # A request that is sent again breaks no prefix.
        assert lint(*bodies, *bodies[-1:], catalog=_catalog) == findings
