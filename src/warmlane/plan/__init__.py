"""Calculators: when a cache pays, which host is cheapest, and how large a KV cache is."""
