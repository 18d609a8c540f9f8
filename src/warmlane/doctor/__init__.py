"""Checking a set-up, and naming what mends each fault."""
