"""The agent: it links a node's keeper to the server."""
