"""What the gateway remembers between requests: warmth, load and health."""
