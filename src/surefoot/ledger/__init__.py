"""The ledger: the database that is the only source of truth.

`connection.py` opens it. A `LedgerReader` or a `LedgerWriter` then gives the typed functions in
`tables/`, which run the SQL in `queries/`. The schema is in `migrations/`.
"""
