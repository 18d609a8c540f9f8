"""Several gateways as one.

Each keeps all of the state in memory and decides alone. They tell each other what they did through one
ordered log, and that order also settles who may spend.
"""
