from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import ClientSession

from warmlane.config import Config
from warmlane.core.attempt import Attempt
from warmlane.gateway.guard import Guard
from warmlane.gateway.metrics import Metrics
from warmlane.gateway.pins import Pins
from warmlane.gateway.routers import Routers
from warmlane.gateway.routes import Routes
from warmlane.ledger import Ledger
from warmlane.state.dispatcher import Dispatcher


@dataclass(frozen=True, kw_only=True)
class Services:
    """What every request shares."""

    config: Config
    clock: Callable[[], float]
    guard: Guard
    routes: Routes
    dispatcher: Dispatcher
    pins: Pins
    routers: Routers
    ledger: Ledger
    metrics: Metrics
    session: ClientSession
    secret: bytes

    def record(self, attempt: Attempt) -> None:
        self.ledger.append(attempt)
        self.metrics.observe(attempt)
