"""How requests reach the server: listeners, TLS, routing and rate limits."""
