"""The server, which is the only writer of the ledger.

It commits the changes that requests and node reports cause, and only then acts and replies. The
type that a function receives says when it runs:

- A `Transaction` exists only during a commit. It can change the core's state and the ledger.
- A `ReadView` shows what has been committed. Routes and background tasks read through it, and they
  ask for a transaction through the `CommitQueue`.
- A `CommitListener` is called after each commit, and has no access to the ledger.
"""
