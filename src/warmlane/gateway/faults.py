import logging
import traceback

log = logging.getLogger("warmlane")


def log_fault(where: str, error: BaseException) -> None:
    """An exception's message may quote the request, so only its kind and place are logged."""
    place = "".join(traceback.format_tb(error.__traceback__))
    log.error("%s in %s\n%s", type(error).__name__, where, place)
