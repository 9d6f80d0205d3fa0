"""Typed functions for the ledger's queries, in one module for each group of tables.

Each module runs the SQL in the file of the same name in `queries/`. Its `...Reads` class has the
queries that anyone may run, and its `...Writes` class adds the statements that need a transaction.
"""
