"""The server, which is the only writer of the ledger.

It commits the changes that requests and node reports cause, and only then acts and replies.
"""
