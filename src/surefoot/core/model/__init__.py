"""The live state that decisions are made on. Start with `entities.py` and `state.py`.

A step, a node and the whole state group their fields by what a restart does to them:

- `defined` comes from the submission, and never changes.
- `saved` is in the ledger. Whoever changes it must list the object in `State.changes`.
- `derived`, `queue`, `contact` and `pending` are rebuilt, from the ledger or by the nodes' reports.
- `hints` only make scheduling better. They are lost, and learned again.
"""
