"""Garbage collection and audits of the ledger and the store."""
