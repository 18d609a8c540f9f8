"""A cache-aware LLM gateway."""
