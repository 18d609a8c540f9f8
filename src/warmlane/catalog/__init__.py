"""What each host's cache does, and what its tokens cost. The facts are in `providers/*.toml`."""

from warmlane.catalog.listed import preload_prices
from warmlane.catalog.price_list import PriceList
from warmlane.catalog.prices import OffPeak, Prices, Tier
from warmlane.catalog.provider import Provider
from warmlane.catalog.registry import Catalog
from warmlane.catalog.schema import Endpoint

__all__ = ["Catalog", "Endpoint", "OffPeak", "PriceList", "Prices", "Provider", "Tier", "preload_prices"]
