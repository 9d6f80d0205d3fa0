"""States, reason codes, and the messages that client, server and agent exchange."""
