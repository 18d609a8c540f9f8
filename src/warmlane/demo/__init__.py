"""The real gateway before simulated hosts, on a virtual clock. No key, no network."""
