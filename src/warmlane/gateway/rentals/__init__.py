"""Rented cache objects: ours, and those that clients make through the gateway."""
