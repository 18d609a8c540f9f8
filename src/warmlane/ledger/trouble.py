import logging

log = logging.getLogger(__name__)


class Trouble:
    """A failure that lasts. It is logged when it begins, when its cause changes and when it ends."""

    def __init__(self, consequence: str, all_clear: str) -> None:
        self.message: str | None = None
        self._consequence, self._all_clear = consequence, all_clear
        self._logged: set[str] = set()

    def begin(self, error: Exception) -> None:
        self.message = message = str(error)
        if message not in self._logged:
            self._logged.add(message)
            log.warning("%s; %s", message, self._consequence)

    def end(self) -> None:
        if self.message is not None:
            self.message = None
            self._logged.clear()
            log.warning(self._all_clear)
