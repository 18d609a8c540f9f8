import pytest

from benchmarks.soak.book import Book
from benchmarks.soak.clients import clients
from benchmarks.soak.hosts import hosts
from tests.support.gateway import pool


@pytest.fixture
def rig(stack, gateway):
    """A gateway in this process, between the soak's clients and two of its hosts. The second is sound."""

    async def start(*, timeout_s=30, client_timeout_s=30, in_flight_mb=512, **options):
        book = Book()
        fleet = await stack.enter_async_context(hosts(book, 2))
        server = f"[server]\n{timeout_s=}\n{client_timeout_s=}\n{in_flight_mb=}\n"
        client = await gateway(server + pool("vllm", fleet), **options)
        users = await stack.enter_async_context(clients(book, [client.url], client_timeout_s))
        return users, client, fleet

    return start
