"""What self-hosted engines say about themselves: `status` polls them, and `kv_events` listens to them."""
