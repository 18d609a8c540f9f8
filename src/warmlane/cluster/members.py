"""Which gateways are alive. Times here are monotonic, so a clock that jumps kills nobody."""

import os
import socket
from collections.abc import Callable
from secrets import token_hex
from time import monotonic

GONE_S = 6  # without a word

# When a shared thing was last changed, and by whom. Of two copies, all keep the one with the greater.
Stamp = tuple[float, str]
UNSTAMPED: Stamp = (0, "")


class Members:
    def __init__(self) -> None:
        self.me = f"{socket.gethostname()}:{os.getpid()}:{token_hex(3)}"
        self.peers: dict[str, float] = {}  # when each was last heard
        self.on_join: list[Callable[[], None]] = []
        self.on_leave: list[Callable[[str], None]] = []

    @property
    def leads(self) -> bool:
        """Whether it falls to this gateway to do what only one should."""
        return all(self.me < peer for peer in self.peers)

    def stamp(self, last: Stamp, now: float) -> Stamp:
        return max(now, last[0] + 1e-3), self.me

    def heard(self, peer: str) -> None:
        new, self.peers[peer] = peer not in self.peers, monotonic()
        for callback in self.on_join if new else ():
            callback()

    def left(self, peer: str) -> None:
        if self.peers.pop(peer, None):
            for callback in self.on_leave:
                callback(peer)

    def drop_silent(self) -> None:
        for peer in [peer for peer, at in self.peers.items() if monotonic() - at > GONE_S]:
            self.left(peer)

    def reconnected(self) -> None:
        """The silence was ours, and either side may have missed news."""
        self.peers = dict.fromkeys(self.peers, monotonic())
        for callback in self.on_join:
            callback()


def runs_here(gateway: str) -> bool | None:
    """Whether another process of this machine is that gateway. None if it was on another machine."""
    host, _, rest = gateway.partition(":")
    if host != socket.gethostname():
        return None
    try:
        os.kill(pid := int(rest.partition(":")[0]), 0)  # signal 0 only asks whether the process exists
    except OSError:
        return False
    return pid != os.getpid()
