"""Checking the flags and reading the files that the calculators take."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from warmlane.core.errors import InputError

T = TypeVar("T")

MOST = 10**9
Whole = Annotated[int, Meta(ge=1, le=MOST)]
Figure = Annotated[float, Meta(ge=0, le=MOST)]  # the bounds also keep out NaN and infinity


def checked(kind: type[T], flags: Mapping[str, object]) -> T:
    """The flags that were given, as a struct whose fields are named after them."""
    try:
        return msgspec.convert({name: value for name, value in flags.items() if value is not None}, kind)
    except msgspec.ValidationError as error:
        problem, _, name = str(error).removesuffix("`").partition(" - at `$.")
        problem = re.sub(r"Expected `(int|float)`", "expected a number", problem).removesuffix(".0")
        raise InputError(f"{flag(name)} {flags[name]}: {problem}") from None


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def memory_bytes(size: str) -> int:
    found = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([kmgt])(i)?)?b", size.strip().lower())
    if not found:
        raise InputError(f"--memory {size}: expected a size with its unit, such as 40GB or 40GiB")
    unit = (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ")
    if not (total := int(Decimal(found[1]) * unit)):
        raise InputError(f"--memory {size}: expected more than 0 bytes")
    return total


def moment(at: datetime | None) -> datetime:
    if at and not 2000 <= at.year < 3000:
        raise InputError(f"--at {at.date()}: expected a year from 2000 to 2999")
    return at.replace(tzinfo=UTC) if at else datetime.now(UTC).replace(microsecond=0)


def read_json(path: Path) -> dict[str, Any]:
    try:
        # Not msgspec: the configs of Mamba models hold a bare `Infinity`.
        value = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise InputError(f"{path}: expected a JSON object")
    return value
