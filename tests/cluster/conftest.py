import random
import time

import pytest

from tests.support.gateway import CHAT, until
from warmlane.cluster.treasury import Statement


class Cluster(list):
    """Gateways behind a balancer that picks at random."""

    def __init__(self, clients):
        super().__init__(clients)
        self._rng = random.Random(1)

    async def post(self, body, path=CHAT, headers=None):
        return await self._rng.choice(self).post(body, path, headers)

    async def in_step(self):
        """Until each has heard all that the others have said."""
        for _ in range(2):  # news may draw an answer
            for client in self:
                await client.services.own_rentals.keeper.idle()
                assert await client.services.link.agree(Statement([]), lambda: True)
        for client in self:
            client.services.explanations.drain()


@pytest.fixture
def cluster(backends, stores, gateway, tmp_path):
    stores.setdefault("state", f"sqlite:///{tmp_path}/state.db")

    async def start(toml, clock=time.time, count=3):
        clients = Cluster([await gateway(toml, clock) for _ in range(count)])
        await until(lambda: all(len(each.services.link.members.peers) == count - 1 for each in clients))
        return clients

    return start
