"""Times and numbers, as programs and spreadsheets spell them. Each raises ValueError with the fix."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from warmlane.wire.values import MAX_CHARGE_USD

YEAR_2000, YEAR_2200 = 946_684_800, 7_258_118_400
NULLS = ("", "null", "none", "\\n")

# Only spellings that have one meaning: 01/02/2026 has two.
_DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d %Y", "%B %d %Y")
_HOURS = ("%H:%M:%S", "%H:%M:%S.%f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_COUNT = re.compile(r"(\d{1,9}|[1-9]\d{0,2}(?:[,.'\u2019\s]\d{3}){1,2})(?:[.,]0{1,2})?").fullmatch
_AMOUNT = re.compile(r"[-+]?(\d{1,9}\.?\d*|\.\d+)([eE][-+]?\d{1,2})?").fullmatch
_FIGURES = re.compile(r"[\d\s/.,:+APMT-]{1,32}").fullmatch


def seconds(value: object) -> float:
    """Unix time, from a date and time (UTC unless it says), or from seconds or milliseconds."""
    text = str(value).strip()
    try:
        moment = datetime.fromisoformat(text) if text[4:5] == "-" else _spelt(text)
    except ValueError:
        moment = _spelt(text)
    at = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    if not YEAR_2000 < at < YEAR_2200:
        raise ValueError(f"the time{_shown(text)} is out of range")
    return at


def _spelt(text: str) -> datetime:
    with suppress(ValueError, OverflowError, OSError):
        number = float(text.replace(",", "."))
        if number > YEAR_2000 and "E" not in text.upper():  # 1.77E+09 has lost its hours
            return datetime.fromtimestamp(number / 1000 if number > YEAR_2200 else number, UTC)
    plain = " ".join(text.upper().removesuffix("UTC").replace(",", " ").split())
    with suppress(ValueError):
        if plain[4:5] == "-":
            return datetime.fromisoformat(plain)
    for day in _DAYS if ":" in plain else ():
        for hour in _HOURS:
            with suppress(ValueError):
                return datetime.strptime(plain, f"{day} {hour}")
    raise ValueError(f"the time{_shown(text)} is missing or ambiguous; write it as 2026-03-01 14:30:00")


def count(value: object, name: str) -> int | None:
    """A count has no fraction, so a mark before three digits can only group thousands."""
    text = str(value).strip()
    if text.lower() in NULLS:
        return None
    if not (found := _COUNT(text)):
        raise ValueError(f"{name}{_shown(text)} is not a whole number")
    return int(re.sub(r"\D", "", found[1]))


def amount(value: object, name: str) -> float | None:
    """No one request costs thousands of dollars, so a comma can only be a decimal one."""
    text = str(value).strip()
    if text.lower() in NULLS:
        return None
    plain = re.sub(r"[$\s]|USD", "", text).replace(",", ".").replace("\u2212", "-")
    if not _AMOUNT(plain) or abs(float(plain)) >= MAX_CHARGE_USD:
        raise ValueError(f"{name}{_shown(text)} is not an amount; write it as 0.0123")
    return float(plain)


def label(value: object) -> str | None:
    return value.strip() if isinstance(value, str) and value.strip().lower() not in NULLS else None


def nested(value: object) -> Any:
    """A database export holds JSON as a string."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def mapping(value: object) -> dict[str, Any]:
    return found if isinstance(found := nested(value), dict) else {}


def by_column(row: dict[str, Any]) -> dict[str, Any]:
    """`startTime`, `start_time` and `Start Time` all become `starttime`."""
    return {_column(name): value for name, value in row.items()}


@lru_cache(maxsize=1024)
def _column(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _shown(text: str) -> str:
    """A cell is quoted only if it cannot be a piece of a prompt."""
    return f" {text!r}" if _FIGURES(text) else ""
