"""The database, which is the only truth. All SQL is here, in `queries/` and `migrations/`."""
