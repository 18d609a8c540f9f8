"""One module a wire format: bytes to a Prompt, edits to bytes, a reply to Usage."""
