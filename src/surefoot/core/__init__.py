"""Make every decision: state changes, job placement, node liveness and explanations.

Nothing here does I/O or reads a clock. The caller passes in events and the time, and gets back
`Changes` to save in the ledger and `Effects` to send to the nodes.
"""
