"""The ledger: the database that is the only source of truth.

Its SQL is in `queries/` and `migrations/`.
"""
