"""The server: receive, decide, forward, settle."""
