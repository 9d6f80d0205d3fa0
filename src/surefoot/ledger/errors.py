"""The errors that the ledger raises."""

from surefoot.errors import Unavailable


class LedgerError(Unavailable):
    """The ledger could not be opened, read or written."""


class StaleWrite(LedgerError):
    """A guard condition in the SQL rejected a change that the core had decided on."""


class Corrupt(LedgerError):
    """The database is damaged. Nothing more is written to it."""


class Disconnected(LedgerError):
    """The database cannot be reached.

    If the connection broke during a commit, the commit may or may not have succeeded.
    """


class Deposed(Disconnected):
    """Another server has become the leader."""
