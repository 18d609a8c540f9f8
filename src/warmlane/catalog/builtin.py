"""The entries that ship with the package, each read when it is first needed."""

import tomllib
from collections.abc import Collection
from difflib import get_close_matches
from functools import cache
from pathlib import Path

from warmlane.catalog.schema import Rules, split
from warmlane.catalog.tables import Table, parse

_FOLDER = Path(__file__).with_name("providers")


@cache
def builtin_names() -> frozenset[str]:
    return frozenset(path.stem for path in _FOLDER.glob("*.toml"))


@cache
def builtin(name: str) -> tuple[Table, Rules]:
    settings, rules = split(tomllib.loads((_FOLDER / f"{name}.toml").read_text(encoding="utf-8")))
    return settings, parse(rules, Rules, f"providers.{name}")


def unknown_provider(name: str, known: Collection[str]) -> str:
    guess = "".join(f" Did you mean {close!r}?" for close in get_close_matches(name.lower(), known, n=1))
    return f"unknown provider {name!r}.{guess} Known providers: {', '.join(sorted(known))}."
