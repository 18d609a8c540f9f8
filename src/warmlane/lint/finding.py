from dataclasses import dataclass

from warmlane.core.miss import Cause


@dataclass(frozen=True, kw_only=True)
class Finding:
    request: int  # which body, from 0
    cause: Cause
    change: str | None  # such as "clock_time" or "too_many_markers"
    location: str  # a JSON path, such as "messages[3].content[0]"
    offset: int | None  # characters into the text there
    fix: str
