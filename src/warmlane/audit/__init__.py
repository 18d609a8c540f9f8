"""Measuring what one endpoint's prompt cache really delivers.

`latency`, `evidence` and `budget` are pure. `prober`, `stages` and `limits` decide what to send, and get
their clock, sleep and randomness from the caller. Only `client` touches the network.
"""
