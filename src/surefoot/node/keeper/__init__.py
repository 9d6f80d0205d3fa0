"""The keeper: one small process on each node, which starts jobs and records how they end.

The keeper outlives its agent, so no exit is lost when the agent restarts. It uses only the standard
library and imports no other part of Surefoot, so that it starts fast, stays small and has few ways
to fail.
"""
