from itertools import compress

from msgspec import Struct

from warmlane.core.contract import Hint
from warmlane.core.lease import Api
from warmlane.core.marking import Marking


class RentalUse(Struct, frozen=True):
    api: Api
    name: str
    depth: int  # the segments that the object holds
    headers: dict[str, str]


class Edits(Struct, kw_only=True):
    """What changes in a request on its way to one target."""

    # These survive --watch, resends and failures of our own logic, or the request is refused.
    model: str | None = None
    salt: tuple[str, str] | None = None  # the host's field and the tenant's value
    host: str | None = None  # behind a router; the way to do without it is the router's own target

    # These are optional.
    ask_usage: bool = False
    hint: tuple[Hint, str] | None = None
    markers: Marking | None = None
    rental: RentalUse | None = None
    slot: int | None = None  # of llama.cpp
    repairs: tuple[str, ...] = ()

    def optional(self) -> list[str]:
        flags = (self.ask_usage, self.hint, self.markers, self.rental, self.slot is not None)
        return [*self.repairs, *compress(("ask_usage", "hint", "markers", "rental", "slot"), flags)]

    def names(self) -> str:
        required = compress(("model", "salt", "host"), (self.model, self.salt, self.host))
        return ",".join((*required, *self.optional()))
