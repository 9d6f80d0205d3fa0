"""The server's side of pools: calling their engines, and listening for their agents."""
