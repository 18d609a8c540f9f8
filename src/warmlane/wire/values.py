"""Values out of a host's reply. One that makes no sense, or that a ledger could not hold, is unknown."""

from typing import Annotated, Any, TypeVar

from msgspec import Meta, convert

MAX_TOKENS = 2**31
MAX_CHARGE_USD = 100_000  # of one request
MAX_LABEL = 200

T = TypeVar("T")
Count = Annotated[int, Meta(ge=0, lt=MAX_TOKENS)]
Tokens = Count | None


def at(value: object, *path: str) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def whole_number(value: object, *path: str) -> int | None:
    return None if (found := number(at(value, *path), MAX_TOKENS)) is None else int(found)


def number(value: Any, limit: float) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < limit else None


def typed(counts: dict[str, Any], kind: type[T]) -> T:
    try:
        return convert(counts, kind, strict=False)
    except (ValueError, RecursionError):
        return kind()


def label(value: object) -> str | None:
    return text if isinstance(value, str) and (text := value[:MAX_LABEL]) and text.isprintable() else None
