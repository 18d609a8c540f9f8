"""The kinds of cache. Nothing here does I/O or reads a clock."""
