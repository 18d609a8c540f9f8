"""What a gateway costs to run: CPU a request and a streamed chunk, memory, and time to start."""
