"""Decisions as pure functions: no I/O, no async, and time is an argument."""
