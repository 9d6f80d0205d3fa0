"""The server's connections to agents: messages in, and orders out."""
