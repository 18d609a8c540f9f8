"""Requests and replies that a log holds whole, read by the gateway's own wire formats."""

import json
from typing import Any

from warmlane.core.contract import Reporting
from warmlane.core.outcome import Outcome
from warmlane.wire.document import Document
from warmlane.wire.endpoints import wire_of
from warmlane.wire.format import Request, Tally, WireFormat


def request_in(body: dict[str, Any], model: str | None = None) -> Request | None:
    data = json.dumps(body, separators=(",", ":")).encode()
    wire = wire_of(Document(data))
    request = wire.read(data, model) if wire else None
    return request if request and request.prompt.tokens else None


def outcome_in(reply: dict[str, Any], wire: WireFormat) -> Outcome:
    tally = Tally(Outcome(started_at=0), Reporting())
    wire.note(tally, reply)
    wire.count(tally)
    return tally.outcome
