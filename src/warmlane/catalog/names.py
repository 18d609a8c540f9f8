"""Matching a model, however a host spells its name."""

import re
from fnmatch import fnmatchcase

# Names come from clients and become memo keys, so their size is bounded.
MAX_NAME = 256

_SNAPSHOT = re.compile(r"(-20\d\d-?\d\d-?\d\d)?([@:].*)?$")
_VERSION_FIRST = re.compile(r"^claude-(\d(?:-\d)?)-([a-z]+)")

Globs = str | tuple[str, ...]


def spellings(model: str) -> frozenset[str]:
    """The name as given, without its vendor, and without its date or variant.

    `anthropic/claude-4.6-sonnet-20260217` and `claude-sonnet-4-6@default` both yield `claude-sonnet-4-6`.
    """
    full = _plain(model)
    bare = _VERSION_FIRST.sub(r"claude-\2-\1", full.rpartition("/")[2])
    return frozenset((full, bare, _SNAPSHOT.sub("", bare, count=1)))


def matches(globs: Globs, names: frozenset[str]) -> bool:
    if not isinstance(globs, str):
        return any(matches(glob, names) for glob in globs)
    glob = _plain(globs)
    if not any(sign in glob for sign in "*?["):  # spares compiling every row of a price table
        return glob in names
    return any(fnmatchcase(name, glob) for name in names)


def _plain(name: str) -> str:
    return name.lower().replace(".", "-")
