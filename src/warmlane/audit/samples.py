"""What one probe came to."""

from typing import Literal

from msgspec import Struct

from warmlane.core.usage import Usage


class Sample(Struct, kw_only=True):
    # A primer and a control are both cold. They differ in that a control was drawn by lot against a repeat.
    role: Literal["primer", "control", "repeat"] = "primer"
    chance: float | None = None  # that the lot would fall on a repeat
    ttft_s: float
    usage: Usage
    served_by: str | None = None  # behind a router

    @property
    def warm(self) -> bool:
        return self.role == "repeat"
