"""Decide which failures are the same failure."""
