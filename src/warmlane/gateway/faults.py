import logging
import traceback

log = logging.getLogger("warmlane")


def log_fault(request_id: str, error: BaseException) -> None:
    """An exception's message may quote the request, so only its kind and place are logged."""
    place = "".join(traceback.format_tb(error.__traceback__))
    log.error("%s in request %s\n%s", type(error).__name__, request_id, place)
