"""Other tools' logs, turned into the rows that the gateway would have written."""
