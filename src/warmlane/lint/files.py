"""The request bodies in a file: JSON values one after another, or in arrays."""

import json
import re
from typing import Any

from warmlane.core.errors import InputError

_NEXT = re.compile(r"\S").search
_value_at = json.JSONDecoder().raw_decode


def bodies_in(data: bytes, name: str) -> list[tuple[str, str]]:
    """Each body, after the name that its findings go by."""
    values: list[Any] = []
    try:
        text, position = data.decode(json.detect_encoding(data)), 0
        while found := _NEXT(text, position):
            value, position = _value_at(text, found.start())
            values += value if isinstance(value, list) else [value]
        # Batch files keep each request under `body`.
        bodies = [json.dumps(each.get("body", each) if isinstance(each, dict) else each) for each in values]
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}") from None
    if not bodies:
        raise InputError(f"{name} holds no request")
    return [(name if len(bodies) == 1 else f"{name}#{number}", body) for number, body in enumerate(bodies, 1)]
