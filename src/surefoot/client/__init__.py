"""The only way to reach a server. It runs anywhere, so nothing here is for Linux alone."""
