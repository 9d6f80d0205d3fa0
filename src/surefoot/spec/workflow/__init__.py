"""Workflows as users write them, in a file or in Python: one set of keys, and one reader."""
