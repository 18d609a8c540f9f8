from random import getrandbits


def new_request_id(now: float) -> str:
    """Ids sort by time, so the ledger's index grows at its end."""
    return f"{int(now * 1000):012x}{getrandbits(48):012x}"
