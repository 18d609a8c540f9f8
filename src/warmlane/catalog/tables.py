"""TOML tables: laying one over another, and checking them against a type."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from warmlane.core.errors import InputError

Table = dict[str, Any]
T = TypeVar("T")

# TOML has no null, so `false` takes these away.
_REMOVABLE = frozenset(
    (
        "salt_field",
        "price_source",
        "markers",
        "rental",
        "hint",
        "field",
        "header",
        "ping",
        "read_factor",
        "look_back",
    )
)
_UNKNOWN_KEY = re.compile(r"Object contains unknown field `(.*)`")


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> Table:
    """Tables merge key by key; any other value, a list included, replaces what was there."""
    merged = dict(base)
    for key, value in over.items():
        below = merged.get(key)
        both_tables = isinstance(below, Mapping) and isinstance(value, Mapping)
        merged[key] = merge(merged[key], value) if both_tables else value
    return merged


def without_removed(table: Mapping[str, Any]) -> Table:
    return {
        key: without_removed(value) if isinstance(value, Mapping) else value
        for key, value in table.items()
        if not (value is False and key in _REMOVABLE)
    }


def parse(value: object, kind: type[T], path: str) -> T:
    """Convert, or raise an error that names the key as the user wrote it."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).replace("`key` in `$", "`$").partition(" - at `$")
        path += where.removesuffix("`")
        if unknown := _UNKNOWN_KEY.fullmatch(problem):
            raise InputError(f"{path}.{unknown[1]}: unknown key") from None
        raise InputError(f"{path}: {problem}") from None
