"""Reading hosts' errors, whose shapes differ little between formats."""

import re
from typing import Any

from warmlane.core.outcome import Outcome
from warmlane.wire.pieces import as_list
from warmlane.wire.values import at, label

_KIND = re.compile(r"[A-Za-z][\w.-]{0,47}").fullmatch
_DELAY = re.compile(r"(\d{1,9}(?:\.\d+)?)s").fullmatch
_STATUS_OF_KIND = {
    "overloaded_error": 529,
    "api_error": 500,
    "timeout_error": 504,
    "server_error": 500,
    "server_is_overloaded": 503,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


def note_error(outcome: Outcome, event: dict[str, Any]) -> None:
    """Record the kind of an error, if the event is one. Its message may quote the prompt, so it stays out."""
    response = event.get("response")
    error = (response if isinstance(response, dict) else event).get("error")
    if not error and "error" not in (event.get("type"), event.get("object")):
        return
    details = error if isinstance(error, dict) else event
    values = [details.get(name) for name in ("code", "type", "status", "status_code")]
    kinds = [value for value in values if isinstance(value, str) and _KIND(value)]
    outcome.error = kinds[0] if kinds else "error"
    if outcome.error_status is None:
        numbers = [value for value in values if isinstance(value, int) and 400 <= value < 600]
        numbers += [_STATUS_OF_KIND[kind] for kind in kinds if kind in _STATUS_OF_KIND]
        outcome.error_status = numbers[0] if numbers else outcome.status
    for detail in as_list(details.get("details")):  # Gemini puts Retry-After in the body
        if delay := _DELAY(label(at(detail, "retryDelay")) or ""):
            outcome.retry_after_s = float(delay[1])
