"""One module a wire format: its requests into pieces, and an answer into its replies."""
