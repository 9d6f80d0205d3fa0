"""Submit batches, control them, and answer questions about them."""
