"""Every decision: transitions, placement, liveness and reasons.

Nothing here does I/O or reads a clock. Events and the time go in; `Changes` for the ledger and
`Effects` for the nodes come out.
"""
