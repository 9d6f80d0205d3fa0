"""Bytes that are too many for the ledger."""
