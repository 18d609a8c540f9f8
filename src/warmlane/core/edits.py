from msgspec import Struct


class Edits(Struct, kw_only=True):
    """What changes in a request on its way to one target."""

    # These survive --watch, resends and failures of our own logic, or the request is refused.
    model: str | None = None
    salt: tuple[str, str] | None = None  # the host's field and the tenant's value

    # These are optional.
    ask_usage: bool = False

    def optional(self) -> list[str]:
        return ["ask_usage"] if self.ask_usage else []

    def names(self) -> str:
        required = [name for name in ("model", "salt") if getattr(self, name)]
        return ",".join(required + self.optional())
