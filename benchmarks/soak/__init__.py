"""Gateways under load and injected faults. The fault tests use the same parts."""
